"""Downloads the large files that an agent serves for its URL parts."""

from hashlib import file_digest, sha256
from pathlib import Path

from a2a_async import Part
from a2a_async.cli.connection import AgentConnection
from a2a_async.client.urls import get_origin, parse_url
from a2a_async.errors import DiscoveryError
from a2a_async.wire.files import FILES_PATH, SHA256_KEY, SIZE_KEY, parse_file_id
lazy from a2a_async.cli.output.transfer_progress import show_transfer_progress


def is_agent_file(connection: AgentConnection, part: Part) -> bool:
    """Return whether `part` is a stored file at an origin that the user named. No other link is fetched."""
    if not (part.url and parse_file_id(part.url) and isinstance((part.metadata or {}).get(SIZE_KEY), int | float)):
        return False
    if part.url.startswith(FILES_PATH):
        return True
    named_urls = filter(None, (connection.url, connection.endpoint, *connection.trusted_origins))
    try:
        return get_origin(parse_url(part.url)) in [get_origin(parse_url(url)) for url in named_urls]
    except DiscoveryError:
        return False


def get_file_size(part: Part) -> int:
    return int((part.metadata or {})[SIZE_KEY])


def has_part_content(path: Path, part: Part) -> bool:
    """Return whether `path` is a regular file with the size and the digest that `part` announces."""
    if not path.is_file(follow_symlinks=False) or path.stat().st_size != get_file_size(part):
        return False
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest() == (part.metadata or {}).get(SHA256_KEY)


def download_to_hidden_file(connection: AgentConnection, part: Part, directory: Path, *, quiet: bool) -> Path:
    """Download `part` into `directory`, under a name that is the same in a later command, which can thus resume."""
    path = directory / f".{sha256((part.url or '').encode()).hexdigest()[:16]}.download"
    with show_transfer_progress(f"Downloading {part.filename or 'a file'}", quiet=quiet) as on_progress:
        connection.run_with_client(
            lambda client: client.download_file(
                connection.url, part, path, max_size=get_file_size(part), on_progress=on_progress
            )
        )
    return path
