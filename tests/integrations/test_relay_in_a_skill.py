import asyncio
from contextvars import ContextVar

import pytest
from aiohttp import web

from a2a_async import A2AClient, A2AServer, Agent, Event, EventAdapter, TaskState, relay
from a2a_async.testing import serve


def create_relay_agent(create_source, adapter=None):
    """Return an agent whose skill relays `create_source()`, each relay's result, and on_failure's arguments."""
    agent = Agent("Relay", "Relays")
    ends = asyncio.Queue()
    failures = []

    @agent.skill
    async def chat(task):
        """Relay."""
        end = "raised"
        try:
            end = await relay(create_source(), task, adapter, on_failure=failures.append)
        finally:
            ends.put_nowait(end)

    return agent, ends, failures


def create_text_event(value):
    return Event("TEXT_DELTA", {"text": value})


@pytest.mark.parametrize("protocol", ["1.0", "0.3", "plain"])
async def test_text_is_the_answer_and_other_events_keep_their_order(protocol):
    async def yield_events():
        for event in (
            create_text_event("a"),
            Event("PLAN_UPDATE", {"z": 1, "a": 2}),
            create_text_event("b"),
            Event("DONE", {}),
        ):
            yield event

    agent, ends, _ = create_relay_agent(yield_events)
    async with serve(agent) as served, A2AClient(protocol=protocol) as client:
        stream = client.stream_message(served.url, "go")
        received = [(getattr(event, "event", None), event.text) async for event in stream if event.text]
    assert received == [(None, "a"), ("PLAN_UPDATE", '{"z":1,"a":2}'), (None, "b"), ("DONE", "{}")]
    assert (stream.task.text, await ends.get()) == ("ab", "completed")


async def test_the_task_continues_after_a_disconnect(get_logged_errors):
    disconnected = asyncio.Event()

    async def yield_events():
        yield create_text_event("a")
        await disconnected.wait()
        yield create_text_event("b")

    agent, ends, failures = create_relay_agent(yield_events)
    async with serve(agent) as served, A2AClient() as client:
        async with client.stream_message(served.url, "go") as stream:
            while (await anext(stream)).text != "a":
                pass
        await client.get_task_status(served.url, stream.task.id)
        disconnected.set()
        assert await ends.get() == "completed"
        answer = "".join([e.text async for e in client.stream_task(served.url, stream.task.id)])
    assert (answer, failures, get_logged_errors()) == ("ab", [], [])


@pytest.mark.parametrize("error", [ConnectionResetError("secret"), asyncio.CancelledError("secret")])
async def test_an_exception_of_the_source_fails_the_task_and_its_text_is_not_sent(error):
    async def yield_events():
        yield create_text_event("a")
        raise error

    agent, _, failures = create_relay_agent(yield_events)
    async with serve(agent) as served, A2AClient() as client:
        stream = client.stream_message(served.url, "go")
        events = [event async for event in stream]
    assert Event("ERROR", {"message": "The agent failed"}) in [
        Event(event.event, event.data) for event in events if isinstance(event, Event)
    ]
    assert (stream.task.state, stream.task.text, failures) == (TaskState.FAILED, "a", [error])
    assert "secret" not in repr(events)


@pytest.mark.parametrize("delay", [0, 600], ids=["busy", "idle"])
async def test_cancel_closes_the_source_drains_taps_and_is_no_failure(get_logged_errors, delay):
    adapter = EventAdapter()
    produced = []
    tapped = []
    closed = []
    started = asyncio.Event()
    adapter.tap(tapped.append)

    async def yield_events():
        try:
            while True:
                produced.append(create_text_event("a"))
                yield produced[-1]
                started.set()
                await asyncio.sleep(delay)
        finally:
            closed.append(True)

    agent, ends, failures = create_relay_agent(yield_events, adapter)
    async with serve(agent) as served, A2AClient() as client:
        task = await client.submit_task(served.url, "go")
        await started.wait()
        assert (await client.cancel_task(served.url, task.id)).state is TaskState.CANCELED
        assert await ends.get() == "raised"
    assert (closed, tapped, failures, get_logged_errors()) == ([True], produced, [], [])


async def test_a_variable_set_by_a_middleware_is_visible_in_the_adapter(sse_server):
    trace = ContextVar("trace")
    adapter = EventAdapter()
    tapped = []
    adapter.map(str)(lambda _: create_text_event(trace.get()))
    adapter.tap(lambda raw: tapped.append((raw, trace.get())))

    async def yield_events():
        yield trace.get()

    @web.middleware
    async def set_trace(request, handler):
        trace.set(request.headers["Authorization"].removeprefix("Bearer "))
        return await handler(request)

    async def send_message(name):
        async with A2AClient(auth_token=name) as client:
            return (await client.run_task(sse_server.url + "agent", "go")).text

    sse_server.app.middlewares.append(set_trace)
    A2AServer(create_relay_agent(yield_events, adapter)[0]).mount(sse_server.app, "/agent")
    await sse_server.serve(None)
    assert await asyncio.gather(send_message("a"), send_message("b")) == ["a", "b"]
    assert sorted(tapped) == [("a", "a"), ("b", "b")]
