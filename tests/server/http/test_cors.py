"""CORS headers. test_browser.py checks them in Chromium."""

import aiohttp
import pytest

from a2a_async import A2AServer, BearerAuth

ORIGIN = "https://app.example"
PREFLIGHT_HEADERS = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-key"}


async def send_request(method, url, origin=ORIGIN, **headers):
    async with aiohttp.request(method, url, headers={"Origin": origin, **headers}) as response:
        return response.status, response.headers


async def test_cors_is_off_by_default(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        for method in ("OPTIONS", "GET"):
            _, headers = await send_request(method, f"{url}/.well-known/agent-card.json", **PREFLIGHT_HEADERS)
            assert "Access-Control-Allow-Origin" not in headers


async def test_a_listed_origin_passes_preflight_without_credentials_and_can_read_errors(serve, scripted_agent):
    settings = {"cors_origins": ["HTTPS://App.example:443/"], "auth": BearerAuth({"token": "ann"})}
    async with serve(scripted_agent, **settings) as (_, url):
        for path in ("/", "/rest/message:stream", "/rest/tenant/tasks/1:cancel", "/tasks/1/stream"):
            status, headers = await send_request("OPTIONS", url + path, **PREFLIGHT_HEADERS)
            assert (status, headers["Access-Control-Allow-Origin"]) == (204, ORIGIN)
            assert headers["Access-Control-Allow-Headers"] == "authorization,x-key"
            assert "POST" in headers["Access-Control-Allow-Methods"]
        status, headers = await send_request("GET", f"{url}/tasks/1")
        assert (status, headers["Access-Control-Allow-Credentials"], headers["Vary"]) == (401, "true", "Origin")
        assert "WWW-Authenticate" in headers["Access-Control-Expose-Headers"]
        _, headers = await send_request("GET", f"{url}/.well-known/agent-card.json")
        assert headers["Vary"].startswith("Origin, A2A-Version")


@pytest.mark.parametrize("origin", ["https://app.example.other.example", "http://app.example", "null"])
async def test_another_origin_gets_no_access(serve, scripted_agent, origin):
    async with serve(scripted_agent, cors_origins=[ORIGIN]) as (_, url):
        status, headers = await send_request("OPTIONS", url, origin, **PREFLIGHT_HEADERS)
    assert status == 403
    assert not [name for name in headers if name.lower().startswith("access-control")]


async def test_the_wildcard_never_allows_credentials(serve, scripted_agent):
    async with serve(scripted_agent, cors_origins="*") as (_, url):
        _, headers = await send_request("OPTIONS", url, **PREFLIGHT_HEADERS)
    assert headers["Access-Control-Allow-Origin"] == "*"
    assert "Access-Control-Allow-Credentials" not in headers


@pytest.mark.parametrize("origin", ["app.example", "https://app.example/page", "https://*.example", "null", ""])
def test_a_value_that_is_not_an_origin_is_rejected(scripted_agent, origin):
    with pytest.raises(ValueError, match="cors_origins takes"):
        A2AServer(scripted_agent, cors_origins=[origin])
