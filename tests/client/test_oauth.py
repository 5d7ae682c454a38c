"""OAuthClientCredentials, against a mock issuer and a real agent."""

import asyncio
import traceback
from base64 import b64decode

import pytest
from aiohttp import web

from a2a_async import A2AClient, AuthTokenError, BearerAuth, OAuthClientCredentials
from a2a_async.client import oauth
from a2a_async.testing import FlakyProxy, serve, serve_app
from tests.agents import FAST_RETRY, collect_events, read_until_text, render_text, wait_until
from tests.client.peers import serve_handler

CLIENT_SECRET = "s3cret+/ value"


class Issuer:
    """Issues the tokens "token-1", "token-2" and so on. `responses` take precedence, one for each request."""

    def __init__(self):
        self.requests = []
        self.responses = []
        self.valid_tokens = set()
        self.auth = BearerAuth(lambda token: "ann" if token in self.valid_tokens else None)
        self.url = None

    def issue_token(self, request):
        self.requests.append(request)
        if self.responses:
            return self.responses.pop(0)
        token = f"token-{len(self.requests)}"
        self.valid_tokens.add(token)
        return web.json_response({"access_token": token, "token_type": "bearer", "expires_in": "600"})

    def create_client(self, **settings):
        credentials = OAuthClientCredentials(self.url, "my app", CLIENT_SECRET, **settings)
        return A2AClient(auth_token=credentials, reconnect=FAST_RETRY, headers={"X-Agent-Key": "for the agent"})


@pytest.fixture
async def issuer():
    issuer = Issuer()
    async with serve_handler(issuer.issue_token) as origin:
        issuer.url = f"{origin}/token"
        yield issuer


@pytest.fixture
async def url(issuer, scripted_agent):
    async with serve(scripted_agent, auth=issuer.auth) as (_, url):
        yield url


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_clock(seconds):
        now = oauth.time()
        monkeypatch.setattr(oauth, "time", lambda: now + seconds)

    return advance_clock


async def test_concurrent_calls_share_one_token_request(issuer, url):
    async with issuer.create_client(scopes=["read", "write"], parameters={"audience": "agents"}) as client:
        await asyncio.gather(*(client.run_task(url, "hi") for _ in range(20)))
    [request] = issuer.requests
    assert dict(await request.post()) == {
        "grant_type": "client_credentials",
        "scope": "read write",
        "audience": "agents",
    }
    assert b64decode(request.headers["Authorization"].removeprefix("Basic ")) == b"my%20app:s3cret%2B%2F%20value"
    assert "X-Agent-Key" not in request.headers


async def test_secret_may_be_sent_in_the_form(issuer, url):
    async with issuer.create_client(auth_method="client_secret_post") as client:
        await client.run_task(url, "hi")
    assert (await issuer.requests[0].post())["client_secret"] == CLIENT_SECRET
    assert "Authorization" not in issuer.requests[0].headers


async def test_token_is_refreshed_before_it_expires(issuer, url, advance_clock):
    credentials = OAuthClientCredentials(issuer.url, "app", CLIENT_SECRET)
    async with A2AClient(auth_token=credentials) as client:
        for seconds in (0, 400):
            advance_clock(seconds)
            await client.run_task(url, "hi")
        assert not credentials.is_refresh_due()
        advance_clock(150)
        await client.run_task(url, "hi")
        await wait_until(lambda: credentials.get_cached_token() == "token-2")
        await client.run_task(url, "hi")
    assert len(issuer.requests) == 2


async def test_unexpired_token_is_used_while_the_issuer_hangs(issuer, url, advance_clock):
    hanging_requests = []

    async def hang_after_first_request(request):
        if not issuer.requests:
            return issuer.issue_token(request)
        hanging_requests.append(request)
        try:
            await asyncio.Future()
        finally:
            hanging_requests.remove(request)

    app = web.Application()
    app.router.add_post("/", hang_after_first_request)
    async with serve_app(app, handler_cancellation=True) as issuer.url:
        async with issuer.create_client() as client:
            await client.run_task(url, "hi")
            advance_clock(550)
            for _ in range(3):
                assert (await client.submit_task(url, "hi")).id
                await wait_until(lambda: hanging_requests)
            assert len(hanging_requests) == 1
        await wait_until(lambda: not hanging_requests)


async def test_unexpired_token_is_used_while_the_issuer_is_down(issuer, url, advance_clock):
    async with issuer.create_client() as client:
        await client.run_task(url, "hi")
        issuer.responses = [web.Response(status=503) for _ in range(10)]
        advance_clock(550)
        assert (await client.submit_task(url, "hi")).id
        advance_clock(100)
        with pytest.raises(AuthTokenError, match="503"):
            await client.submit_task(url, "hi")


async def test_calls_that_get_401_together_refresh_once(issuer, url):
    async with issuer.create_client() as client:
        await client.run_task(url, "hi")
        issuer.valid_tokens.clear()
        await asyncio.gather(*(client.run_task(url, "hi") for _ in range(10)))
    assert len(issuer.requests) == 2


async def test_stream_outlives_its_token_and_an_issuer_outage(issuer, url, scripted_agent):
    async with FlakyProxy(url) as proxy, issuer.create_client() as client:
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(proxy.url, "go", skill="driven"), "a")
        issuer.valid_tokens.clear()
        issuer.responses = [web.Response(status=503)]
        proxy.cut()
        scripted_agent.enqueue_commands("b", None)
        assert render_text(await collect_events(stream)) == "b"
    assert len(issuer.requests) == 3


async def test_rejected_credentials_fail_all_waiting_calls_without_revealing_the_secret(issuer, url):
    body = {"error": "invalid_client", "error_description": f"Wrong secret {CLIENT_SECRET}"}
    issuer.responses = [web.json_response(body, status=401)]
    async with issuer.create_client() as client:
        errors = await asyncio.gather(*(client.run_task(url, "hi") for _ in range(5)), return_exceptions=True)
    assert ({type(error) for error in errors}, len(issuer.requests)) == ({AuthTokenError}, 1)
    assert f"{issuer.url} failed: HTTP 401: invalid_client" in str(errors[0])
    assert "Wrong secret [secret]" in str(errors[0])
    assert "s3cret" not in "".join(traceback.format_exception(errors[0]))


async def test_token_request_follows_no_redirect(issuer, url):
    issuer.responses = [web.Response(status=307, headers={"Location": "/elsewhere"})]
    async with issuer.create_client() as client:
        with pytest.raises(AuthTokenError, match="307"):
            await client.run_task(url, "hi")
    assert len(issuer.requests) == 1


@pytest.mark.parametrize(
    "body", ["<html>", "{}", '{"access_token": ""}', '{"access_token": "x", "token_type": "DPoP"}']
)
async def test_invalid_token_response_raises(issuer, url, body):
    issuer.responses = [web.Response(text=body)]
    async with issuer.create_client() as client:
        with pytest.raises(AuthTokenError, match="token request"):
            await client.run_task(url, "hi")


async def test_mapping_may_hold_oauth_credentials(issuer, url):
    async with A2AClient(auth_token={url: OAuthClientCredentials(issuer.url, "app", CLIENT_SECRET)}) as client:
        assert (await client.run_task(url, "hi")).text == "hi"


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="must use https"):
        OAuthClientCredentials("http://issuer.invalid/token", "app", CLIENT_SECRET)
    with pytest.raises(TypeError, match="scopes"):
        OAuthClientCredentials("https://issuer.invalid/token", "app", CLIENT_SECRET, scopes="read")
    with pytest.raises(TypeError, match="client_secret"):
        OAuthClientCredentials("https://issuer.invalid/token", "app", None)
    assert "s3cret" not in repr(OAuthClientCredentials("https://issuer.invalid/token", "app", CLIENT_SECRET))


async def test_a_plaintext_token_request_bypasses_the_proxy(issuer, url, monkeypatch):
    proxied_requests = []

    def record_request(request):
        proxied_requests.append(request)
        return web.Response(status=403)

    async with serve_handler(record_request) as proxy_url:
        monkeypatch.setenv("http_proxy", proxy_url)
        monkeypatch.setenv("no_proxy", "")
        async with issuer.create_client() as client:
            assert (await client.run_task(url, "hi")).text == "hi"
    assert proxied_requests == []
