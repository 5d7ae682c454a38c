"""The settings of the connection to an agent, and which parts of them are secret."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from yarl import URL

from a2a_async import jsontext
from a2a_async.client.options import Protocol
from a2a_async.client.urls import get_origin, parse_url, redact_url

REDACTED = "[redacted]"

_MIN_SECRET_LENGTH = 8  # Replacing a shorter value would corrupt unrelated text.


class ConnectionSettings(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """How to call an agent. Each field but `url` is the `A2AClient` keyword of the same name."""

    url: str
    auth_token: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    protocol: Protocol | None = None
    endpoint: str | None = None
    tenant: str | None = None
    extensions: list[str] = field(default_factory=list)
    trusted_origins: list[str] = field(default_factory=list)
    card_keys: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"ConnectionSettings({self.to_public_json()})"

    def to_public_json(self) -> dict[str, Any]:
        """Return the settings without credentials, for the page."""
        public = replace(
            self, url=_redact_credentials(self.url), endpoint=self.endpoint and _redact_credentials(self.endpoint)
        )
        fields: dict[str, Any] = jsontext.to_builtins(replace(public, auth_token=None, headers={}))
        return fields | {"hasToken": bool(self.auth_token), "headerNames": list(self.headers)}

    def inherit_credentials(self, previous: ConnectionSettings) -> ConnectionSettings:
        """Return these settings with the credentials of `previous` that the page could not send back.

        Credentials are never inherited by another origin.
        """
        if get_origin(parse_url(self.url)) != get_origin(parse_url(previous.url)):
            return self
        return replace(
            self,
            url=_restore_credentials(self.url, previous.url),
            endpoint=self.endpoint and _restore_credentials(self.endpoint, previous.endpoint),
            auth_token=self.auth_token or previous.auth_token,
            headers=self.headers or previous.headers,
        )

    def get_secret_query_names(self) -> set[str]:
        """Return the names of the query parameters that the user put in `url` and `endpoint`."""
        return {name for url in self._get_urls() for name in url.query}

    def redact_text(self, text: str) -> str:
        """Return `text` with each credential replaced, as an agent may echo one in a response."""
        values = [self.auth_token or "", *self.headers.values()]
        for url in self._get_urls():
            values += [url.password or "", *url.query.values()]
        for value in values:
            secret = value.strip().rpartition(" ")[2]
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, REDACTED)
        return text

    def _get_urls(self) -> list[URL]:
        return [URL(url) for url in (self.url, self.endpoint) if url and "://" in url]


def _redact_credentials(url: str) -> str:
    return redact_url(URL(url)) if "://" in url else url


def _restore_credentials(url: str, previous_url: str | None) -> str:
    return previous_url if previous_url and url == _redact_credentials(previous_url) else url
