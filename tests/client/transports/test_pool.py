"""The aiohttp session: connection limits, middlewares, proxies and event loops."""

import asyncio
import resource
from functools import partial

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from a2a_async import A2AClient, A2AError, TaskState
from a2a_async.client.transports.pool import ConnectionPool
from a2a_async.testing import serve
from tests.agents import collect_events, summarize_events
from tests.client.peers import AGENT_URL, serve_handler
from tests.support import find_free_port


async def test_thousand_open_streams_do_not_delay_cancel(scripted_agent):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    async with serve(scripted_agent) as (client, url):
        running = await client.submit_task(url, "go", skill="driven")
        streams = [client.stream_task(url, running) for _ in range(1000)]
        await asyncio.gather(*map(anext, streams))
        await client.cancel_task(url, running)
        assert {summarize_events(events)[-1] for events in await asyncio.gather(*map(collect_events, streams))} == {
            ("canceled", "")
        }


async def test_users_session_stays_open_and_keeps_one_connection_free(scripted_agent):
    connector = aiohttp.TCPConnector(limit=3)
    async with (
        serve(scripted_agent) as (_, url),
        aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(0.001), raise_for_status=True
        ) as session,
    ):
        async with A2AClient(session=session) as client:
            running = await client.submit_task(url, "go", skill="driven")
            streams = [client.stream_task(url, running) for _ in range(3)]
            await asyncio.gather(*map(anext, streams[:2]))
            with pytest.raises(A2AError, match="limit=0"):
                await anext(streams[2])
            assert (await client.cancel_task(url, running)).state is TaskState.CANCELED
        assert not session.closed


async def test_middlewares_and_trace_configs_are_applied(scripted_agent):
    observed = []
    trace = aiohttp.TraceConfig()

    async def record_trace(session, context, params):
        observed.append("trace")

    async def middleware(request, handler):
        observed.append(request.method)
        return await handler(request)

    trace.on_request_start.append(record_trace)
    async with serve(scripted_agent) as (_, url), A2AClient(middlewares=[middleware], trace_configs=[trace]) as client:
        await client.run_task(url, "hi")
    assert observed == ["trace", "GET", "trace", "POST"]


async def test_middlewares_run_in_addition_to_those_of_the_session(scripted_agent):
    calls = []

    async def record_call(name, request, handler):
        calls.append(name)
        return await handler(request)

    async with (
        serve(scripted_agent) as (_, url),
        aiohttp.ClientSession(middlewares=[partial(record_call, "session")]) as session,
        A2AClient(session=session, middlewares=[partial(record_call, "client")]) as client,
    ):
        await client.discover(url)
    assert calls == ["session", "client"]


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return partial(monkeypatch.setenv, "HTTP_PROXY")


async def test_proxy_variables_are_honored_and_netrc_is_not(set_proxy, monkeypatch, tmp_path):
    def respond_as(name, request):
        headers = [request.headers.get(header) for header in ("Proxy-Authorization", "Authorization")]
        return web.json_response({"state": "completed", "output": [name, *headers]})

    async def get_route(url):
        async with A2AClient(protocol="plain") as client:
            return (await client.get_task_status(url, "t")).data

    (tmp_path / "netrc").write_text("default login user password unrelated\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with serve_handler(partial(respond_as, "agent")) as url, serve_handler(partial(respond_as, "proxy")) as proxy:
        set_proxy(proxy.replace("http://", "u:p@"))
        assert await get_route(AGENT_URL) == ["proxy", "Basic dTpw", None]
        assert await get_route(url) == ["agent", None, None]


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [
        ("agent.invalid", True),
        ("localhost.agent.invalid", True),
        ("www.internal.invalid", False),
        ("LOCALHOST:8000", False),
        ("127.0.0.2", False),
        ("[::1]:8000", False),
    ],
)
def test_loopback_and_no_proxy_hosts_bypass_the_proxy(set_proxy, monkeypatch, host, is_proxied):
    set_proxy("proxy.invalid")
    monkeypatch.setenv("NO_PROXY", "other.invalid, internal.invalid")
    proxy = ConnectionPool(None, (), ()).get_proxy(URL(f"http://{host}"))
    assert proxy == (URL("http://proxy.invalid") if is_proxied else None)


async def test_unreachable_or_invalid_proxy_is_named(set_proxy):
    for proxy, pattern in (
        (f"http://u:hidden@127.0.0.1:{find_free_port()}", "the proxy"),
        ("socks5://127.0.0.1", "HTTP_PROXY"),
    ):
        set_proxy(proxy)
        async with A2AClient() as client:
            with pytest.raises(A2AError, match=pattern) as caught:
                await client.discover(AGENT_URL)
        assert "hidden" not in str(caught.value)


async def test_client_works_across_asyncio_run_calls(scripted_agent):
    client = A2AClient(auth_token=lambda _: asyncio.sleep(0, "token"))

    async def run_tasks(url):
        await asyncio.gather(*(client.discover(url, refresh=True) for _ in range(2)))
        return (await client.run_task(url, "hi")).text

    async with serve(scripted_agent) as (_, url):
        for _ in range(2):
            assert await asyncio.to_thread(asyncio.run, run_tasks(url)) == "hi"


async def test_client_in_two_running_loops_raises_a_clear_error(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        await client.discover(url)
        with pytest.raises(A2AError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, client.submit_task(url, "hi"))


async def test_https_request_is_tunneled_through_https_proxy(set_proxy, monkeypatch):
    request_lines = []

    async def reject_tunnel(reader, writer):
        request_lines.append((await reader.readuntil(b"\r\n\r\n")).splitlines()[0].decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    address = "agent.invalid:8443"
    async with await asyncio.start_server(reject_tunnel, "127.0.0.1") as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        async with A2AClient() as client:
            with pytest.raises(A2AError, match="proxy returned HTTP 403") as caught:
                await client.discover(f"https://{address}")
    assert (request_lines, caught.value.sent) == ([f"CONNECT {address} HTTP/1.1"], False)
