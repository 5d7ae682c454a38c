"""Credentials go only to the origins that the caller named, and appear in no error."""

import asyncio
import traceback
from uuid import uuid4

import aiohttp
import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    A2AError,
    ApiKeyAuth,
    AuthTokenError,
    BearerAuth,
    DiscoveryError,
    EncodingError,
    HTTPStatusError,
)
from a2a_async.testing import serve
from tests.agents import FAST_RETRY
from tests.client.peers import build_card, build_task, serve_a2a_peer, serve_handler
from tests.support import find_free_port

TOKEN = "sesame-sesame"


def serve_indirection(kind, target):
    if kind == "card":
        return serve_handler(lambda request: web.json_response(build_card(target)))
    return serve_handler(
        lambda request: (
            web.Response(status=307, headers={"Location": target})
            if request.method == "POST"
            else web.json_response(build_card(str(request.url.origin())))
        )
    )


@pytest.mark.parametrize("kind", ["card", "redirect"])
async def test_credentials_do_not_follow_a_peer_to_another_origin(kind):
    async def provide_token(url):
        return TOKEN

    async with (
        serve_a2a_peer(GetTask=[build_task("working")]) as (anonymous, other, requests),
        serve_indirection(kind, other) as url,
        aiohttp.ClientSession(headers={"X-API-Key": TOKEN}) as session,
    ):
        for settings in (
            {"auth_token": TOKEN},
            {"auth_token": {url: TOKEN}},
            {"auth_token": provide_token},
            {"headers": {"X-API-Key": TOKEN}},
            {"session": session},
        ):
            async with A2AClient(**settings) as client:
                for agent in (url, await client.discover(url), await anonymous.discover(url)):
                    try:
                        await client.get_task_status(agent, "t")
                    except DiscoveryError as error:
                        assert "trusted_origins=" in str(error)
            assert not [request for request in requests["GetTask"] if TOKEN in str(request.headers)]
            async with A2AClient(**settings, trusted_origins=[other]) as client:
                await client.get_task_status(url, "t")
            assert TOKEN in str(requests.pop("GetTask")[-1].headers)
        assert (await anonymous.get_task_status(url, "t")).id == "t"


async def test_mapping_gives_each_origin_its_own_token(scripted_agent):
    async with (
        serve(scripted_agent, auth=BearerAuth({"one": "a"})) as (_, first),
        serve(scripted_agent, auth=BearerAuth({"two": "a"})) as (_, second),
        serve_a2a_peer(GetTask=[build_task("working")]) as (_, third, requests),
        A2AClient(auth_token={first: "one", second + "/": "two"}) as client,
    ):
        for agent in (first, await client.discover(second)):
            assert (await client.run_task(agent, "hi")).text == "hi"
        await client.get_task_status(third, "t")
    assert "Authorization" not in requests["GetTask"][0].headers


async def test_token_function_is_called_again_once_after_401(scripted_agent):
    valid = {"1"}
    requested = []

    async def provide_token(url):
        requested.append(url)
        await asyncio.sleep(0)
        return str(len(requested))

    auth = BearerAuth(lambda token: "ann" if token in valid else None)
    async with serve(scripted_agent, auth=auth) as (_, url), A2AClient(auth_token=provide_token) as client:
        for tokens in ({"1"}, {"2"}):
            valid = tokens
            await asyncio.gather(*(client.run_task(url, "hi") for _ in range(10)))
        assert requested == [url, url]
        valid = set()
        with pytest.raises(HTTPStatusError, match="401"):
            await client.submit_task(url, "hi")
        assert len(requested) == 3


async def test_error_contains_no_secret():
    async def send_invalid_http(reader, writer):
        await reader.read(1)
        writer.write(b"not http\r\n\r\n")
        writer.close()

    def quote_headers(request):
        return web.Response(status=403, text=f"Bad {list(request.headers.values())}")

    async with (
        serve_handler(quote_headers) as url,
        await asyncio.start_server(send_invalid_http, "127.0.0.1") as server,
    ):
        base_urls = [
            url,
            *(f"http://127.0.0.1:{port}" for port in (server.sockets[0].getsockname()[1], find_free_port())),
        ]
        for base_url in base_urls:
            for settings, address in (
                ({"auth_token": TOKEN}, base_url),
                ({"headers": {"X-API-Key": TOKEN}}, base_url),
                ({}, f"{base_url.replace('//', f'//u:{TOKEN}@')}?k={TOKEN}"),
            ):
                async with A2AClient(**settings) as client:
                    with pytest.raises(A2AError) as caught:
                        await client.discover(address)
                    representations = [repr(client), repr(caught.value), str(vars(caught.value))]
                    assert TOKEN not in "".join(representations + traceback.format_exception(caught.value))


async def test_token_function_may_be_synchronous(scripted_agent):
    async with (
        serve(scripted_agent, auth=BearerAuth({TOKEN: "ann"})) as (_, url),
        A2AClient(auth_token=lambda _: TOKEN) as client,
    ):
        assert (await client.run_task(url, "hi")).text == "hi"


async def test_token_or_header_that_is_not_str_is_rejected(scripted_agent):
    with pytest.raises(TypeError, match="auth_token must be a str"):
        A2AClient(auth_token=TOKEN.encode())
    async with serve(scripted_agent) as (client, url):
        with pytest.raises(EncodingError, match="Idempotency-Key header must be a str"):
            await client.run_task(url, "hi", idempotency_key=uuid4())


async def test_endpoint_option_overrides_wrong_address_in_card():
    wrong = f"http://127.0.0.1:{find_free_port()}"
    async with (
        serve_a2a_peer(GetTask=[build_task("working")]) as (client, right, _),
        serve_indirection("card", wrong) as url,
    ):
        with pytest.raises(A2AConnectionError, match="endpoint="):
            await client.get_task_status(url, "t")
        assert (await client.get_task_status(url, "t", endpoint=right)).id == "t"


async def test_redirect_loop_raises():
    async with (
        serve_handler(lambda request: web.Response(status=302, headers={"Location": "/"})) as url,
        A2AClient() as client,
    ):
        with pytest.raises(HTTPStatusError, match="redirects more"):
            await client.discover(url)


async def test_cookies_are_not_stored():
    observed = []

    def build_response(request):
        observed.append(request.headers.get("Cookie"))
        return web.json_response({"state": "working"}, headers={"Set-Cookie": "a=b"})

    async with serve_handler(build_response) as url, A2AClient(protocol="plain") as client:
        for _ in range(2):
            await client.get_task_status(url.replace("127.0.0.1", "localhost"), "t")
    assert observed == [None, None]


@pytest.mark.parametrize(
    "error", [OSError("keyring is locked"), TimeoutError("keyring is locked"), KeyError("keyring is locked")]
)
async def test_exception_in_token_function_is_raised_at_once_and_names_the_function(scripted_agent, error):
    calls = []

    def provide_token(url):
        calls.append(url)
        raise error

    async with serve(scripted_agent) as (_, url), A2AClient(auth_token=provide_token, retry=FAST_RETRY) as client:
        with pytest.raises(AuthTokenError, match=r"auth_token function raised .*keyring is locked") as caught:
            await client.run_task(url, "hi")
    assert (caught.value.__cause__, len(calls)) == (error, 1)


@pytest.mark.parametrize(
    ("provide_token", "pattern"), [(lambda _: asyncio.Future(), "no token within"), (lambda _: b"x", "not bytes")]
)
@pytest.mark.usefixtures("stall_free_clock")
async def test_token_function_that_hangs_or_returns_wrong_type_is_named(scripted_agent, provide_token, pattern):
    async with serve(scripted_agent) as (_, url), A2AClient(auth_token=provide_token, timeout=0.5) as client:
        with pytest.raises(AuthTokenError, match=pattern):
            await client.submit_task(url, "hi")


async def test_401_names_the_security_schemes_of_the_card(scripted_agent):
    async with serve(scripted_agent, auth=[BearerAuth({TOKEN: "ann"}), ApiKeyAuth({TOKEN: "ann"})]) as (client, url):
        with pytest.raises(HTTPStatusError, match=r"(?i)401.*card asks for .*bearer.* or .*apiKey X-API-Key"):
            await client.run_task(url, "hi")
