"""`a2a-async mcp`."""

lazy import asyncio

import click
lazy from yarl import URL

from a2a_async.cli.connection import AgentConnection, agent_command
from a2a_async.cli.parameters import get_auth_token, parse_http_url


@agent_command("mcp")
@click.argument("other_urls", nargs=-1, metavar="[URL]...", type=parse_http_url)
def serve_mcp(connection: AgentConnection, other_urls: tuple[str, ...]) -> None:
    """Offer agents' skills as MCP tools over standard input and output."""
    _check_shared_options(connection, other_urls)
    try:
        from a2a_async.bridges.mcp import create_mcp_server, serve_stdio
    except ModuleNotFoundError as error:
        raise click.UsageError(str(error)) from None

    async def run_server() -> None:
        async with connection.create_client() as client:
            urls = [connection.url, *other_urls]
            await serve_stdio(await create_mcp_server(client, urls, **connection.call_options))

    asyncio.run(run_server())


def _check_shared_options(connection: AgentConnection, other_urls: tuple[str, ...]) -> None:
    """Reject options that were probably meant for the first agent only."""
    if other_urls and connection.endpoint:
        raise click.UsageError("--endpoint applies to one agent, but several URLs are given")
    if not (get_auth_token() or connection.headers):
        return
    trusted_origins = {URL(url).origin() for url in (connection.url, *connection.trusted_origins)}
    for origin in (URL(url).origin() for url in other_urls):
        if origin not in trusted_origins:
            raise click.UsageError(
                f"A2A_TOKEN and headers are sent to every agent. To allow that, pass --trust {origin}; "
                "otherwise run one `a2a-async mcp` per agent"
            )
