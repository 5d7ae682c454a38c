"""The files extension: its path, the metadata of its URL parts, and its HTTP headers. No I/O."""

import re
from base64 import b64decode, b64encode
from urllib.parse import quote

from a2a_async.wire.rest import append_path

FILES_EXTENSION = "urn:a2a-async:files:1"
FILES_PATH = "/a2a-files"  # not `/files`, which a host application is likely to have
SIZE_KEY = "size"
SHA256_KEY = "sha256"

_FILE_URL = re.compile(rf"[^?#]*{FILES_PATH}/([0-9a-f]{{32}})(?:[?#].*)?")
_SHA256_DIGEST = re.compile(r"sha-256=:([A-Za-z0-9+/]{43}=):")


def build_file_url(agent_url: str, file_id: str, tenant: str | None) -> str:
    """Return the URL of a file of `tenant`. The query of `agent_url` is preserved."""
    url = append_path(agent_url, f"{FILES_PATH}/{file_id}")
    return f"{url}{'&' if '?' in url else '?'}tenant={quote(tenant, safe='')}" if tenant else url


def parse_file_id(url: str) -> str | None:
    """Return the id in a file's `url`, or None. The host is ignored, because an agent may have several names."""
    match = _FILE_URL.fullmatch(url)
    return match[1] if match else None


def encode_content_disposition(filename: str | None) -> str:
    """Return the `Content-Disposition` header of an attachment (RFC 6266)."""
    return f"attachment; filename*=UTF-8''{quote(filename, safe='', errors='replace')}" if filename else "attachment"


def encode_digest(sha256: str) -> str:
    """Return the `Repr-Digest` header (RFC 9530) for a hexadecimal digest."""
    return f"sha-256=:{b64encode(bytes.fromhex(sha256)).decode()}:"


def parse_digest(header: str) -> str | None:
    """Return the hexadecimal SHA-256 digest in a `Repr-Digest` header, or None."""
    match = _SHA256_DIGEST.search(header)
    return b64decode(match[1]).hex() if match else None
