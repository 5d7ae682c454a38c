"""The options for connecting to an agent, and the client that they configure."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Any
lazy import asyncio

import click

from a2a_async.cli.parameters import get_auth_token, parse_http_url, parse_seconds
lazy from a2a_async import A2AClient, CallOptions

if TYPE_CHECKING:  # @dataclass evaluates annotations, which would trigger a lazy import.
    from a2a_async.client.options import Protocol

# A finished task arrives in one response, so this equals the client's default max_task_size.
_MAX_RESPONSE_SIZE = 256 * 2**20
_DEFAULT_REQUEST_TIMEOUT = 30


@dataclass(frozen=True)
class AgentConnection:
    """An agent's URL and the values of `CONNECTION_OPTIONS`."""

    url: str
    protocol: Protocol | None
    endpoint: str | None
    trusted_origins: tuple[str, ...]
    tenant: str | None
    extensions: tuple[str, ...]
    headers: dict[str, str]
    timeout: float | None

    @property
    def call_options(self) -> CallOptions:
        """The overall timeout for a stream, if the user gave one."""
        return {"timeout": self.timeout} if self.timeout else {}

    def create_client(self) -> A2AClient:
        """Return a client with these options and the bearer token in A2A_TOKEN."""
        return A2AClient(
            auth_token=get_auth_token(),
            trusted_origins=self.trusted_origins,
            max_response_size=_MAX_RESPONSE_SIZE,
            headers=self.headers,
            protocol=self.protocol,
            endpoint=self.endpoint,
            tenant=self.tenant,
            extensions=self.extensions,
            timeout=self.timeout or _DEFAULT_REQUEST_TIMEOUT,
        )

    def run_with_client[T](self, operation: Callable[[A2AClient], Awaitable[T]]) -> T:
        """Run `operation` with a new client, so that no pooled connection goes stale during a prompt."""
        results: list[T] = []  # Not the coroutine's result: asyncio.run may format its repr, which can be huge.

        async def run_operation() -> None:
            async with self.create_client() as client:
                results.append(await operation(client))

        asyncio.run(run_operation())
        return results[0]

    def format_command(self, name: str, *arguments: str, **options: object) -> str:
        """Return a shell command for this agent. Headers and passwords are omitted."""
        endpoint = self.endpoint and _remove_userinfo(self.endpoint)
        options |= {"protocol": self.protocol, "endpoint": endpoint, "tenant": self.tenant}
        pairs = list(options.items())
        pairs += [("trust", origin) for origin in self.trusted_origins]
        pairs += [("extension", uri) for uri in self.extensions]
        flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in pairs if value]
        positionals = [_remove_userinfo(self.url), *arguments]
        if any(argument.startswith("-") for argument in arguments):  # A task id must not be parsed as an option.
            return shlex.join(["a2a-async", name, *flags, "--", *positionals])
        return shlex.join(["a2a-async", name, *positionals, *flags])


def _remove_userinfo(url: str) -> str:
    return re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)


def _parse_headers(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in [*filter(str.strip, os.environ.get("A2A_HEADERS", "").splitlines()), *values]:
        match = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):(.*)", line.strip(), re.ASCII)
        if not match:
            raise click.BadParameter("write it as 'Name: value'")  # The value may be a secret, so it is not quoted.
        headers[match[1].title()] = match[2].strip()
    return headers


CONNECTION_OPTIONS = (
    click.Option(
        ["--timeout"],
        type=parse_seconds,
        metavar="SECONDS",
        help="Time out after this long. [default: 30 for a request, none for a task]",
    ),
    click.Option(
        ["--protocol"],
        type=click.Choice(["1.0", "rest", "grpc", "0.3", "rest-0.3", "grpc-0.3", "plain"]),
        help="Use this protocol instead of the card's preferred one.",
    ),
    click.Option(["--endpoint"], type=parse_http_url, metavar="URL", help="Call this URL instead of the card's."),
    click.Option(
        ["--trust", "trusted_origins"],
        type=parse_http_url,
        metavar="ORIGIN",
        multiple=True,
        help="Send credentials to this origin if the card or a redirect leads there.",
    ),
    click.Option(
        ["-H", "--header", "headers"],
        callback=_parse_headers,
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Send a header, such as an API key. Also A2A_HEADERS, one per line.",
    ),
    click.Option(["--extension", "extensions"], metavar="URI", multiple=True, help="Activate an extension."),
    click.Option(["--tenant"], metavar="NAME", help="Call this tenant of the agent."),
)

add_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one value per line.")


def agent_command(name: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """Define the command `name`, which takes a URL and `CONNECTION_OPTIONS`.

    The decorated function receives them as an `AgentConnection` in its first parameter.
    """

    def build_command(function: Callable[..., int | None]) -> click.Command:
        @wraps(function)
        def call_with_connection(**values: Any) -> int | None:
            connection = AgentConnection(**{field.name: values.pop(field.name) for field in fields(AgentConnection)})
            return function(connection, **values)

        command = click.command(name)(call_with_connection)
        command.params = [click.Argument(["url"], type=parse_http_url), *command.params, *CONNECTION_OPTIONS]
        return command

    return build_command
