"""Repairs UTF-16 surrogate pairs that a server has split across two JSON strings. No I/O.

A JavaScript server that slices text by index ends one chunk with `\\ud83d` and starts the next with `\\ude00`.
Neither string is valid Unicode, so the JSON decoder would reject both.
"""

import re

_HIGH = rb"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW = rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_SURROGATE_PREFIX = re.compile(rb"\\u[dD]")
# The first alternative consumes escaped backslashes and complete pairs, which need no repair.
_ESCAPE = re.compile(
    rb'(?P<valid>\\\\|%b%b)|(?P<trailing>%b)(?=")|(?<=")(?P<leading>%b)|%b|%b' % (_HIGH, _LOW, _HIGH, _LOW, _HIGH, _LOW)
)
_ARTIFACT_ID = re.compile(rb'"artifact_?[iI]d"\s*:\s*"([^"]*)"')
_REPLACEMENT_CHARACTER = rb"\ufffd"
_MAX_PENDING = 100


class SurrogateJoiner:
    """Moves a string's trailing high surrogate to the start of the next string that begins with a low one."""

    def __init__(self) -> None:
        self._pending: dict[bytes, bytes] = {}  # high surrogates by artifact id, since artifacts may be interleaved

    def repair_json(self, data: bytes) -> bytes:
        """Return the JSON text `data` without unpaired surrogates. One that has no partner becomes U+FFFD."""
        if not _SURROGATE_PREFIX.search(data):
            return data
        id_match = _ARTIFACT_ID.search(data)
        artifact_id = id_match[1] if id_match else b""
        return _ESCAPE.sub(lambda match: self._repair_escape(match, artifact_id), data)

    def _repair_escape(self, match: re.Match[bytes], artifact_id: bytes) -> bytes:
        if match.lastgroup == "valid":
            return match[0]
        if match.lastgroup == "trailing" and len(self._pending) < _MAX_PENDING:
            self._pending[artifact_id] = match[0]
            return b""
        if match.lastgroup == "leading" and self._pending:
            # Some servers give each token an artifact id of its own.
            high_surrogate = self._pending.pop(artifact_id, None) or self._pending.popitem()[1]
            return high_surrogate + match[0]
        return _REPLACEMENT_CHARACTER
