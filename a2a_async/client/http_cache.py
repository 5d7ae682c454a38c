"""The HTTP caching rules (RFC 9111) that apply to agent cards. No I/O."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import monotonic, time

from multidict import CIMultiDict, MultiMapping

_DEFAULT_LIFETIME = 300  # seconds
_MAX_LIFETIME = 24 * 3600
_STORED_HEADERS = ("Cache-Control", "Date", "ETag", "Expires", "Last-Modified", "Vary")
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class CachePolicy:
    """Decides whether a stored response may be reused, and how to revalidate it.

    Args:
        response_headers: The headers of the response.
        request_headers: The user's headers in its request, which `Vary` may name.
        previous: For a 304 response, the policy of the response that it validates.
    """

    def __init__(
        self, response_headers: MultiMapping[str], request_headers: Mapping[str, str], previous: CachePolicy | None
    ) -> None:
        self._headers: dict[str, str] = dict(previous._headers) if previous else {}
        self._headers.pop("Date", None)
        for name in _STORED_HEADERS:
            if name in response_headers:
                self._headers[name] = ", ".join(response_headers.getall(name))
        self._directives = _parse_directives(self._headers.get("Cache-Control", ""))
        self._variant = self._get_variant(request_headers)
        age = parse_seconds(response_headers.get("Age", "")) or 0
        self._expiry_time = monotonic() + min(self._get_lifetime() - age, _MAX_LIFETIME)

    def is_fresh(self, request_headers: Mapping[str, str]) -> bool:
        """Return whether the response may be used, without revalidation, for a request with `request_headers`."""
        return monotonic() < self._expiry_time and self._get_variant(request_headers) == self._variant

    def build_conditional_headers(self, request_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the header that revalidates the response, if it may be reused for `request_headers` at all."""
        if "no-store" in self._directives or self._get_variant(request_headers) != self._variant:
            return {}
        validators = ({header: self._headers[name]} for name, header in _VALIDATORS.items() if name in self._headers)
        return next(validators, {})

    def _get_variant(self, request_headers: Mapping[str, str]) -> list[str | None]:
        if not request_headers or "Vary" not in self._headers:
            return []
        values = CIMultiDict(request_headers)
        variant = [values.get(name.strip()) for name in self._headers["Vary"].split(",")]
        return variant if any(variant) else []

    def _get_lifetime(self) -> float:
        if "no-store" in self._directives or "no-cache" in self._directives or self._headers.get("Vary") == "*":
            return 0
        if "max-age" in self._directives:
            return parse_seconds(self._directives["max-age"]) or 0
        if "Expires" in self._headers:  # An invalid date, such as "0", means that the response has expired.
            response_time = parse_http_date(self._headers.get("Date", "")) or time()
            return (parse_http_date(self._headers["Expires"]) or 0) - response_time
        return _DEFAULT_LIFETIME


def parse_http_date(text: str) -> float | None:
    """Return an HTTP date as a Unix time, or None if `text` is not a date."""
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def parse_seconds(text: str) -> float | None:
    """Return a header's whole number of seconds, or None if `text` is not one."""
    return float(text) if text.isascii() and text.isdigit() else None


def _parse_directives(cache_control: str) -> dict[str, str]:
    directives = (directive.partition("=") for directive in cache_control.lower().split(","))
    return {name.strip(): value.strip('" ') for name, _, value in directives}
