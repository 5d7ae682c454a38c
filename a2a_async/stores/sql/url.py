"""Parses the URL of a database server. An error never quotes the URL, which may contain a password."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

_HOST = r"(?:\[[0-9a-fA-F:.]+\]|[\w.%-]*)(?::\d{1,5})?"
_URL = re.compile(
    rf"(?P<scheme>[a-z]+)(?:\+\w+)?://(?:(?P<credentials>[^/?#@]*)@)?(?P<hosts>{_HOST}(?:,{_HOST})*)"
    r"(?:/(?P<database>[^/?#@]*))?(?:\?(?P<options>[^#]*))?"
)


class DatabaseURL(NamedTuple):
    """The components of a URL. All but `options` are still percent-encoded."""

    credentials: str
    hosts: list[str]
    database: str
    options: dict[str, str]

    def get_user_and_password(self) -> tuple[str, str]:
        user, _, password = self.credentials.partition(":")
        return unquote(user), unquote(password)

    def get_file(self, option: str) -> str:
        """Return the path in `option`, or raise ValueError. The `ssl` module would name neither in its error."""
        if not Path(path := self.options[option]).is_file():
            raise ValueError(f"The option {option} of the store's URL names {path}, which is not a file")
        return path


def parse_database_url(url: str, schemes: tuple[str, ...]) -> DatabaseURL:
    """Split `url`, whose scheme is one of `schemes`. A SQLAlchemy driver suffix, such as `+asyncpg`, is ignored.

    Raises:
        ValueError: If `url` has another form.
    """
    match = _URL.fullmatch(url)
    # An "@" among the options of a URL with neither credentials nor a database comes from a "?" in a password.
    if match is None or match["scheme"] not in schemes or re.match(r"\w+://[^/@]*\?[^/]*@", url):
        raise ValueError(
            f"The store's URL must have the form {schemes[0]}://user:password@host:port/database?option=value, "
            "with any '/', '?', '#' or '@' in the password percent-encoded"
        )
    if any(int(port) > 65535 for port in re.findall(r":(\d+)(?:,|$)", match["hosts"])):
        raise ValueError("A port in the store's URL is above 65535")
    options = dict(parse_qsl(match["options"] or "", keep_blank_values=True))
    return DatabaseURL(match["credentials"] or "", match["hosts"].split(","), match["database"] or "", options)
