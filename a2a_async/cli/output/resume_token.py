"""The `--resume` token: the position in the output, followed by the stream's own resume token."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

# Users store these tokens, so the fields and their order are fixed. Format 1 never has the flag "t".
_POSITION_PREFIX = re.compile(r"(\d{1,12}):(\d{1,10}):([01]):([01])(t?):([^:]*):(.*)", re.DOTALL)


class OutputPosition(NamedTuple):
    """Where the output stopped, so that another command can append to the same file.

    Attributes:
        character_count: How many characters of the last printed artifact were printed.
        checksum: The CRC-32 of those characters.
        is_token: Whether that artifact may be one token of a longer answer, which the next artifact continues.
    """

    character_count: int
    checksum: int
    is_mid_line: bool
    is_finished: bool
    artifact_id: str
    is_token: bool = False


def join_resume_token(position: OutputPosition | None, stream_token: str | None) -> str | None:
    """Return the `--resume` token, or None if the stream has no token."""
    if position is None or stream_token is None:
        return stream_token
    flags = f"{position.is_mid_line:d}:{position.is_finished:d}{'t' if position.is_token else ''}"
    return f"{position.character_count}:{position.checksum}:{flags}:{quote(position.artifact_id)}:{stream_token}"


def split_resume_token(token: str) -> tuple[OutputPosition | None, str]:
    """Return the output position, if `token` has one, and the stream's token."""
    match = _POSITION_PREFIX.fullmatch(token)
    if not match:
        return None, token
    position = OutputPosition(
        int(match[1]), int(match[2]), match[3] == "1", match[4] == "1", unquote(match[6]), match[5] == "t"
    )
    return position, match[7]
