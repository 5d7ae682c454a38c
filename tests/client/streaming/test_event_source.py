"""`stream_events`, on any SSE endpoint."""

import tracemalloc

import pytest

from a2a_async import A2ATimeoutError, Event, Retry, StreamInterruptedError
from tests.agents import collect_events
from tests.client.peers import DISCONNECT, HANG, serve_plain_peer


async def test_any_sse_endpoint_is_followed():
    scripts = [[b"retry: 1\ndata: 42\nid: 1\n\n", DISCONNECT], 503, [b'event: b\ndata: {"n":\ndata: 1}\n\n']]
    async with serve_plain_peer(stream=scripts) as (client, url, requests):
        events = await collect_events(client.stream_events(f"{url}/tasks/t/stream"))
    assert events == [Event("message", "42", "1"), Event("b", {"n": 1})]
    assert events[1].text == '{"n":\n1}'
    assert requests["stream"][2].headers["Last-Event-ID"] == "1"


@pytest.mark.parametrize("script", [[b"data: a\n\n", DISCONNECT], [b"id: 1\ndata: a\n\ndata: b\n\n", DISCONNECT]])
async def test_stream_whose_last_event_has_no_id_is_not_resumed(script):
    async with serve_plain_peer(stream=[script]) as (client, url, _):
        with pytest.raises(StreamInterruptedError, match="no ids"):
            await collect_events(client.stream_events(f"{url}/tasks/t/stream"))


async def test_replay_of_long_stream_is_dropped_in_bounded_memory():
    events = b"".join(b"id: %d\ndata: x\n\n" % number for number in range(40_000))
    async with serve_plain_peer(stream=[[events, b"id: half"], [events, b"id: last\ndata: y\n\n"]]) as (client, url, _):
        count = 0
        async for event in client.stream_events(f"{url}/tasks/t/stream"):
            count += 1
            if event.id == "0":
                tracemalloc.start()
            elif event.id == "39999":
                allocations = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/client/*")])
                tracemalloc.stop()
    assert count == 40_001
    assert sum(trace.size for trace in allocations.traces) < 2_500_000


async def test_idle_timeout_does_not_count_as_failure():
    scripts = [[b"id: 1\ndata: a\n\n", HANG], [HANG], [HANG], [b"id: 2\ndata: b\n\n"]]
    async with serve_plain_peer(stream=scripts) as (client, url, _):
        single_retry = Retry(attempts=1, first_delay=0.001)
        events = client.stream_events(f"{url}/tasks/t/stream", idle_timeout=0.2, reconnect=single_retry)
        assert [event.text async for event in events] == ["a", "b"]


async def test_retry_field_longer_than_retry_policy_raises():
    async with serve_plain_peer(stream=[[b"retry: 999999999\nid: 1\ndata: a\n\n", DISCONNECT]]) as (client, url, _):
        with pytest.raises(StreamInterruptedError) as caught:
            await collect_events(client.stream_events(f"{url}/tasks/t/stream", timeout=5))
    assert not isinstance(caught.value, A2ATimeoutError)


async def test_block_with_only_an_id_sets_the_resume_position_and_is_not_a_partial_event():
    scripts = [[b"data: a\n\nid: 5\n\n", DISCONNECT], [b"data: b\n\nid: 6\n\n"]]
    async with serve_plain_peer(stream=scripts) as (client, url, requests):
        assert [event.text async for event in client.stream_events(f"{url}/tasks/t/stream")] == ["a", "b"]
    assert [request.headers.get("Last-Event-ID") for request in requests["stream"]] == [None, "5"]
