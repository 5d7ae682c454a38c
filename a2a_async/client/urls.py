"""Parsing, comparing and redacting URLs. No I/O."""

from contextlib import suppress
from ipaddress import ip_address

from yarl import URL

from a2a_async.errors import DiscoveryError

type Origin = tuple[str, str | None, int | None]


def parse_url(text: str | URL, base: URL | None = None) -> URL:
    """Parse `text`, which may be relative to `base`.

    Raises:
        DiscoveryError: If the result is not a valid http or https URL.
    """
    with suppress(ValueError, TypeError):
        url = URL(text.strip() if isinstance(text, str) else text)
        url = base.join(url) if base else url
        # For a host name with an empty or overlong label, the resolver would raise UnicodeError and not OSError.
        if url.scheme in ("http", "https") and url.host and (url.raw_host or "").encode("idna"):
            return url
    redacted_text = str(text).rpartition("@")[2].partition("?")[0]
    raise DiscoveryError(f"{redacted_text!r:.200} is not an http or https URL")


def parse_grpc_address(address: str, agent_url: URL | None) -> URL:
    """Return the gRPC `address` as a URL whose scheme is https if it uses TLS, and http otherwise.

    An address with no scheme uses TLS if its port is 443 or absent, or if `agent_url` is https.

    Raises:
        DiscoveryError: If `address` is invalid.
    """
    scheme, _, target = address.strip().removeprefix("dns:///").rpartition("://")
    if not scheme:
        is_plaintext = parse_url(f"https://{target}").port != 443 and not (agent_url and agent_url.scheme == "https")
        scheme = "http" if is_plaintext else "https"
    return parse_url(f"{scheme.replace('grpc', 'http')}://{target}")


def get_origin(url: URL) -> Origin:
    return url.scheme, url.raw_host, url.port


def redact_url(url: URL) -> str:
    """Return `url` without its user information, query and fragment, which may contain secrets."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def replace_path(url: URL, encoded_path: str) -> URL:
    return url.with_path(encoded_path, encoded=True, keep_query=True)


def append_path(url: URL, encoded_path_and_query: str) -> URL:
    """Append a path to the path of `url`, and a query to its query."""
    if not encoded_path_and_query:
        return url
    path, _, query = encoded_path_and_query.partition("?")
    return URL.build(
        scheme=url.scheme,
        authority=url.raw_authority,
        path=url.raw_path.rstrip("/") + path,
        query_string="&".join(filter(None, (url.raw_query_string, query))),
        encoded=True,
    )


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
