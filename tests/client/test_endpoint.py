"""Selecting the protocol and the URL from a card."""

import json

import pytest
from aiohttp import web
from yarl import URL

from a2a_async import AgentCard, DiscoveryError, HTTPStatusError
from a2a_async.client.endpoint import select_endpoint
from a2a_async.client.options import Options
from a2a_async.wire.decoding import convert_document
from tests.agents import collect_events, render_text
from tests.client.peers import (
    AGENT_URL,
    CARD_URL,
    LEGACY_CARD_URL,
    build_card,
    build_error,
    build_task,
    get_sent_requests,
    serve_a2a_peer,
    serve_handler,
)


@pytest.mark.parametrize("endpoint", ["//[", "http://a..b/", f"http://{'a' * 64}.b/"])
def test_invalid_interface_url_is_rejected(endpoint):
    given = convert_document(build_card(endpoint), AgentCard)
    with pytest.raises(DiscoveryError, match="not an http"):
        select_endpoint(given, URL("http://127.0.0.1"), Options())


async def test_plain_card_is_called_at_given_url(mock_http, client):
    mock_http.get(CARD_URL, status=404)
    mock_http.get(LEGACY_CARD_URL, payload={"name": "Old", "url": "http://elsewhere.invalid"})
    mock_http.post(f"{AGENT_URL}/tasks", payload={"id": "t"})
    await client.submit_task(AGENT_URL, "hi", skill="echo")
    assert json.loads(get_sent_requests(mock_http, "POST", f"{AGENT_URL}/tasks")[0]["data"]) == {
        "skill": "echo",
        "input": "hi",
        "metadata": {},
    }


async def test_error_for_unsupported_card_lists_its_bindings(mock_http, client):
    mock_http.get(
        CARD_URL, payload=build_card("", supportedInterfaces=[{"url": AGENT_URL, "protocolBinding": "WEBSOCKET"}])
    )
    with pytest.raises(DiscoveryError, match="WEBSOCKET"):
        await client.submit_task(AGENT_URL, "hi")


@pytest.mark.parametrize(
    ("versions", "expected_version"), [(["1.1", "1.0"], "1.0"), (["0.3", "1.0.1"], "1.0.1"), (["2.0", "1.1"], "1.1")]
)
def test_implemented_version_is_preferred(versions, expected_version):
    interfaces = [
        {"url": f"{AGENT_URL}/{version}", "protocolBinding": "JSONRPC", "protocolVersion": version}
        for version in versions
    ]
    card = convert_document(build_card("", supportedInterfaces=interfaces), AgentCard)
    assert select_endpoint(card, URL(AGENT_URL), Options()).url.name == expected_version


@pytest.mark.parametrize(
    ("fields", "protocol", "expected_url"),
    [({"protocolVersion": "0.3.0"}, None, AGENT_URL), ({"url": f"{AGENT_URL}/rpc"}, "0.3", f"{AGENT_URL}/rpc")],
    ids=["no url", "no version"],
)
def test_incomplete_v03_card_is_usable(fields, protocol, expected_url):
    endpoint = select_endpoint(
        convert_document({"name": "Old", **fields}, AgentCard), URL(AGENT_URL), Options(protocol=protocol)
    )
    assert (endpoint.protocol, endpoint.url) == ("0.3", URL(expected_url))


@pytest.mark.parametrize("method_name", ["run_task", "submit_task", "get_task_status", "stream_task"])
async def test_card_without_version_falls_back_to_jsonrpc_at_its_url(method_name):
    def build_unversioned_card(origin):
        return {"name": "Old", "url": f"{origin}/rpc", "capabilities": {"streaming": True}}

    async def call_agent():
        result = getattr(client, method_name)(url, "t")
        return render_text(await collect_events(result)) if method_name == "stream_task" else (await result).text

    task = build_task("completed", "reached")
    responses = {"message/stream": [[task]], "message/send": [task], "tasks/get": [build_error(-32001), task]}
    async with serve_a2a_peer(card_factory=build_unversioned_card, rpc_path="/rpc", **responses) as (
        client,
        url,
        requests,
    ):
        assert [await call_agent(), await call_agent()] == ["reached", "reached"]
    assert len(requests["message/stream"]) == (2 if method_name == "run_task" else 0)


async def test_plain_agents_404_is_reported_if_it_serves_no_jsonrpc(client):
    def build_response(request):
        if request.path.endswith(".json"):
            return web.json_response({"name": "Plain", "url": str(request.url.origin())})
        return web.json_response({"id": "t"}) if request.path == "/tasks" else web.Response(status=404)

    async with serve_handler(build_response) as url:
        with pytest.raises(HTTPStatusError, match="/tasks/missing"):
            await client.get_task_status(url, "missing")
        assert (await client.submit_task(url, "hi")).id == "t"
