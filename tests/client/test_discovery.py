"""Finding and caching cards."""

import asyncio

import pytest
from aiohttp import web

from a2a_async import A2AClient, A2ATimeoutError, DiscoveryError
from a2a_async.testing import serve_app
from tests.client.peers import AGENT_URL, CARD_URL, LEGACY_CARD_URL, build_card, get_sent_requests, serve_handler


@pytest.mark.usefixtures("stall_free_clock")
async def test_concurrent_calls_share_one_card_request_and_its_timeout():
    requested = []

    async def respond_never(request):
        requested.append(request)
        await asyncio.Future()

    app = web.Application()
    app.router.add_get("/{path:.*}", respond_never)
    async with serve_app(app, handler_cancellation=True) as url, A2AClient(timeout=0.2) as client:
        calls = [client.get_task_status(url, "t") for _ in range(20)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(one) for one in errors} == {A2ATimeoutError}
    assert len(requested) < 20


async def test_card_is_revalidated_with_its_etag(mock_http, client):
    mock_http.get(CARD_URL, payload=build_card(AGENT_URL), headers={"Cache-Control": "no-cache", "ETag": '"1"'})
    mock_http.get(CARD_URL, status=304, headers={"Cache-Control": "public, max-age=600"})
    first, *later = [await client.discover(AGENT_URL) for _ in range(3)]
    assert later == [first, first]
    assert [request["headers"].get("If-None-Match") for request in get_sent_requests(mock_http, "GET", CARD_URL)] == [
        None,
        '"1"',
    ]


@pytest.mark.parametrize(
    ("given", "card_url"),
    [
        (LEGACY_CARD_URL, LEGACY_CARD_URL),
        (f"{AGENT_URL}/cards/x.json", f"{AGENT_URL}/cards/x.json"),
        (f"{AGENT_URL}/agentCard/v1", f"{AGENT_URL}/agentCard/v1"),
        (AGENT_URL, "http://agent.invalid/.well-known/agent-card.json"),
    ],
)
async def test_card_is_found_at_nonstandard_url(mock_http, client, given, card_url):
    for path in ("agent-card.json", "agent.json"):
        mock_http.get(f"{given}/.well-known/{path}", status=404)
    mock_http.get(card_url, payload=build_card(AGENT_URL))
    assert (await client.discover(given)).name == "Other"


async def test_root_card_is_not_used_for_another_agent(mock_http, client):
    mock_http.get(CARD_URL, body="<html></html>")
    mock_http.get(LEGACY_CARD_URL, status=404)
    mock_http.get("http://agent.invalid/.well-known/agent-card.json", payload=build_card("http://agent.invalid/"))
    with pytest.raises(DiscoveryError, match=r"agent-card\.json \(JSON is malformed.*agent\.json \(not found"):
        await client.submit_task(AGENT_URL, "hi")


NOON = "Mon, 01 Jan 2024 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "is_reused", "is_conditional"),
    [
        ({}, True, None),
        ({"Cache-Control": "max-age=600", "Age": "100"}, True, None),
        ({"Cache-Control": "max-age=600", "Age": "600"}, False, True),
        ({"Cache-Control": 'max-age="600"', "Expires": "0"}, True, None),
        ({"Date": NOON, "Expires": NOON.replace("12:", "13:")}, True, None),
        ({"Expires": NOON}, False, True),
        ({"Expires": "0"}, False, True),
        ({"Cache-Control": "No-Cache"}, False, True),
        ({"Cache-Control": "max-age=600, no-store"}, False, False),
    ],
)
async def test_card_cache_follows_response_headers(mock_http, client, headers, is_reused, is_conditional):
    mock_http.get(CARD_URL, payload=build_card(AGENT_URL), headers={"ETag": '"1"', **headers}, repeat=True)
    for _ in range(2):
        await client.discover(AGENT_URL)
    _, *later_requests = get_sent_requests(mock_http, "GET", CARD_URL)
    assert ["If-None-Match" in request["headers"] for request in later_requests] == (
        [] if is_reused else [is_conditional]
    )


async def test_card_is_not_reused_for_another_value_of_a_vary_header(client):
    def build_response(request):
        return web.json_response(build_card("", name=request.headers["X-Tenant"]), headers={"Vary": "x-tenant"})

    async with serve_handler(build_response) as url:
        cards = [await client.discover(url, headers={"X-Tenant": tenant}) for tenant in "aab"]
    assert [card.name for card in cards] == ["a", "a", "b"]
    assert cards[0] is cards[1]
