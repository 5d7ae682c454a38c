"""Rate limits and stream limits."""

import pytest

from a2a_async import A2AServer, BearerAuth, HTTPStatusError
from tests.agents import build_limits, collect_events, open_rpc, render_text


@pytest.mark.parametrize(
    ("limit", "status"), [("max_subscribers_per_task", 503), ("max_streams", 503), ("max_streams_per_caller", 429)]
)
async def test_streams_are_limited(serve, scripted_agent, limit, status):
    server = A2AServer(scripted_agent, limits=build_limits(**{limit: 1}))
    async with serve(server) as (client, url):
        task = await client.submit_task(url, "go", skill="driven")
        await anext(first := client.stream_task(url, task))
        async with open_rpc(url, "SubscribeToTask", {"id": task.id}) as second:
            assert (second.status, second.headers["Retry-After"]) == (status, "1")
            assert limit in await second.text()
        await first.aclose()
        scripted_agent.enqueue_commands("a", None)
        assert render_text(await collect_events(client.stream_task(url, task))) == "a"


@pytest.mark.parametrize("is_authenticated", [False, True])
async def test_request_rate_is_limited_per_caller(serve, scripted_agent, is_authenticated):
    settings = {"auth": BearerAuth({"a": "a", "b": "b"})} if is_authenticated else {"trust_forwarded": True}
    async with serve(scripted_agent, limits=build_limits(max_requests_per_second=0.01), **settings) as (client, url):

        def submit_as(caller_key):
            header = (
                {"Authorization": f"Bearer {caller_key}"}
                if is_authenticated
                else {"X-Forwarded-For": f"forged, {caller_key}"}
            )
            return client.submit_task(url, "hi", headers=header)

        await submit_as("a")
        with pytest.raises(HTTPStatusError, match="max_requests_per_second") as caught:
            await submit_as("a")
        assert caught.value.status == 429 and 0 < caught.value.retry_after <= 100
        await submit_as("b")
