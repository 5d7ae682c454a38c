import asyncio
import logging
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from a2a_async.pipeline import EventAdapter
from a2a_async.sse import Event


@dataclass
class Token:
    text: str


class TokenSubclass(Token):
    pass


class Unmapped:
    pass


async def yield_events(*raw_events):
    for raw_event in raw_events:
        yield raw_event


async def collect_events(adapter, *raw_events):
    return [event async for event in adapter.adapt(yield_events(*raw_events))]


def create_token_adapter(**settings):
    adapter = EventAdapter(**settings)
    adapter.map(Token)(lambda token: Event("TEXT_DELTA", {"text": token.text}))
    return adapter


A = Event("A")
B = Event("B")


async def return_events_async(_):
    await asyncio.sleep(0)
    return [A, B]


def generate_events(_):
    yield A
    yield B


@pytest.mark.parametrize(
    ("mapper", "events"),
    [
        (lambda _: None, []),
        (lambda _: asyncio.sleep(0), []),
        (lambda _: A, [A]),
        (lambda _: asyncio.sleep(0, A), [A]),
        (lambda _: (A, B), [A, B]),
        (lambda _: yield_events(A, B), [A, B]),
        (return_events_async, [A, B]),
        (generate_events, [A, B]),
    ],
)
async def test_a_mapper_returns_zero_one_or_several_events(mapper, events):
    adapter = EventAdapter()
    assert adapter.map(Token)(mapper) is mapper
    assert await collect_events(adapter, Token("a")) == events
    assert not adapter.dropped


async def test_an_event_passes_and_the_unmapped_are_dropped_counted_and_logged(caplog):
    caplog.set_level(logging.DEBUG, "a2a_async")
    adapter = create_token_adapter()
    assert await collect_events(adapter, Unmapped(), Event("own", 1, "7"), None, "secret", Unmapped()) == [
        Event("own", 1, "7")
    ]
    assert adapter.dropped == {"Unmapped": 2, "NoneType": 1, "str": 1}
    assert [record.levelname for record in caplog.records] == ["DEBUG"] * 4
    assert "Unmapped" in caplog.text
    assert "secret" not in caplog.text


async def test_the_nearest_class_wins_and_a_later_mapper_replaces_an_earlier():
    adapter = create_token_adapter()
    adapter.map(object)(lambda _: B)
    assert await collect_events(adapter, TokenSubclass("a"), 1, A) == [Event("TEXT_DELTA", {"text": "a"}), B, A]
    adapter.map(TokenSubclass, int)(lambda _: A)
    assert await collect_events(adapter, TokenSubclass("a"), 1) == [A, A]
    adapter.map(TokenSubclass)(lambda _: None)
    assert await collect_events(adapter, TokenSubclass("a")) == []


async def test_listeners_put_their_events_in_order_before_the_mapped_one():
    adapter = create_token_adapter()
    adapter.listen(Unmapped)(lambda _: Event("PLAN_UPDATE"))
    adapter.listen(Unmapped, Token)(lambda _: asyncio.sleep(0, Event("TASK_UPDATE")))
    names = [event.event for event in await collect_events(adapter, Unmapped(), TokenSubclass("a"), A)]
    assert names == ["PLAN_UPDATE", "TASK_UPDATE", "TASK_UPDATE", "TEXT_DELTA", "A"]
    assert adapter.dropped == {"Unmapped": 1}
    adapter.listen()(lambda _: B)
    assert await collect_events(adapter, A) == [B, A]


async def test_enrichers_change_or_replace_in_order_and_preserve_field_order():
    adapter = create_token_adapter()
    adapter.enrich("TEXT_DELTA")(lambda event, raw_event: event.data.update(z=len(raw_event.text)))

    @adapter.enrich("OTHER", "TEXT_DELTA")
    async def rename_event(event, raw_event):
        return Event("RENAMED", {**event.data, "a": True})

    first, second = await collect_events(adapter, Token("hi"), A)
    assert (first.event, first.text, second) == ("RENAMED", '{"text":"hi","z":2,"a":true}', A)


async def test_an_enricher_cannot_mutate_a_tapped_event():
    adapter = EventAdapter()
    tapped = []
    adapter.tap(lambda raw_event: tapped.append(raw_event.data))
    adapter.enrich("ask")(lambda event, _: event.data["calls"][0].update(rule="r"))
    [event] = await collect_events(adapter, Event.received("ask", '{"calls": [{}]}'))
    assert (event.text, tapped) == ('{"calls":[{"rule":"r"}]}', [{"calls": [{}]}])


@pytest.mark.parametrize("result", ["text", {"text": "a"}, ("NAME", {}), 7, [A, None]])
async def test_a_function_that_returns_a_non_event_is_named_in_the_error(result):
    adapter = EventAdapter()

    @adapter.map(Token)
    def return_invalid_result(_):
        return result

    with pytest.raises(TypeError, match=r"return_invalid_result returned a \w+ where an Event"):
        await collect_events(adapter, Token("a"))


def test_a_decorator_without_its_arguments_is_rejected():
    adapter = EventAdapter()
    for decorator in (adapter.map, adapter.listen, adapter.enrich):
        with pytest.raises(TypeError, match=f"as in @adapter.{decorator.__name__}"):
            decorator(generate_events)
    with pytest.raises(ValueError, match="max_tap_backlog"):
        EventAdapter(max_tap_backlog=0)
    with pytest.raises(ValueError, match="tap_timeout"):
        EventAdapter(tap_timeout=0)


@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError])
async def test_a_tap_exception_affects_neither_the_stream_nor_other_taps(caplog, error):
    adapter = create_token_adapter(max_tap_backlog=1)
    tapped = []
    raw_events = [Token("a"), Unmapped(), A]

    @adapter.tap
    async def raise_error(_):
        raise error

    adapter.tap(tapped.append)
    assert len(await collect_events(adapter, *raw_events)) == 2
    assert (tapped, [record.exc_info[0] for record in caplog.records]) == (raw_events, [error] * 3)


def add_blocked_tap(adapter):
    """Add a tap that blocks until the returned event is set."""
    tapped = []
    release = asyncio.Event()

    @adapter.tap
    async def record_event(raw_event):
        await release.wait()
        await asyncio.sleep(0)
        tapped.append(raw_event)

    return tapped, release


async def test_a_slow_tap_applies_backpressure_only_when_its_queue_is_full():
    adapter = EventAdapter(max_tap_backlog=5)
    raw_events = [Event("n", n) for n in range(20)]
    tapped, release = add_blocked_tap(adapter)
    events = adapter.adapt(yield_events(*raw_events))
    assert [await anext(events) for _ in range(5)] == raw_events[:5]
    pending_read = asyncio.ensure_future(anext(events))
    assert not (await asyncio.wait([pending_read], timeout=0.05))[0]
    release.set()
    assert [await pending_read] + [event async for event in events] == raw_events[5:]
    assert tapped == raw_events


@pytest.mark.parametrize("exit_path", ["source fails", "mapper fails", "consumer breaks", "cancelled"])
async def test_the_source_is_closed_and_taps_are_drained_on_every_exit_path(exit_path):
    adapter = EventAdapter()
    closed = []
    tapped, release = add_blocked_tap(adapter)
    adapter.map(int)(lambda n: 1 / 0 if n == 2 and exit_path == "mapper fails" else Event("n", n))

    async def yield_numbers():
        try:
            for n in range(3):
                yield n
            if exit_path == "source fails":
                raise KeyError
            asyncio.current_task().cancel()
            await asyncio.Future()
        finally:
            closed.append(list(tapped))
            release.set()

    async def consume_events():
        async with aclosing(adapter.adapt(yield_numbers())) as events:
            async for event in events:
                if event.data == 2 and exit_path == "consumer breaks":
                    break

    await asyncio.gather(consume_events(), return_exceptions=True)
    assert (closed, tapped) == ([[]], [0, 1, 2])


async def test_each_run_of_one_adapter_has_its_own_context_variables():
    adapter = EventAdapter()
    run_id = ContextVar("run_id")
    tapped = []
    adapter.tap(lambda raw_event: tapped.append((raw_event, run_id.get())))
    adapter.listen()(lambda _: asyncio.sleep(0, Event("side", run_id.get())))
    adapter.map(str)(lambda _: Event("main", [run_id.get()]))
    adapter.enrich("main")(lambda event, _: event.data.append(run_id.get()))

    async def run_adapter(name):
        run_id.set(name)
        assert await collect_events(adapter, name, name) == [Event("side", name), Event("main", [name, name])] * 2

    await asyncio.gather(run_adapter("a"), run_adapter("b"))
    assert sorted(tapped) == [("a", "a")] * 2 + [("b", "b")] * 2
