"""A server whose store is unavailable."""

import logging

import pytest

from a2a_async import A2AError, UnavailableError
from a2a_async.errors import StoreUnavailableError
from a2a_async.stores import MemoryStore
from tests.agents import build_limits, collect_events, read_until_text, render_text, summarize_events, wait_until


class UnreliableStore(MemoryStore):
    """Its appends fail while `is_down`. With `applies_first_write`, the first failure follows its write."""

    is_down = False
    applies_first_write = False
    failure_count = 0

    async def append_events(self, request):
        if not self.is_down or (self.applies_first_write and not self.failure_count):
            await super().append_events(request)
        if self.is_down:
            self.failure_count += 1
            raise UnavailableError("The store is down")


@pytest.mark.parametrize("applies_first_write", [False, True])
async def test_a_turn_survives_a_store_outage(serve, scripted_agent, applies_first_write):
    store = UnreliableStore()
    async with serve(scripted_agent, store=store) as (client, url):
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(url, "go", skill="driven"), "a")
        store.is_down = True
        store.applies_first_write = applies_first_write
        scripted_agent.enqueue_commands(*["b" * 1000] * 1000, None)
        await wait_until(lambda: store.failure_count >= 2)
        assert scripted_agent.commands.qsize() > 700  # The skill waits, so memory stays bounded.
        with pytest.raises(UnavailableError):
            await client.submit_task(url, "hi")
        store.is_down = False
        assert render_text(await collect_events(stream)) == "b" * 10**6
        assert scripted_agent.run_count == 1


async def test_a_turn_that_cannot_be_stored_is_stopped_and_later_failed(serve, scripted_agent, caplog):
    store = UnreliableStore()
    async with serve(scripted_agent, store=store, limits=build_limits(store_timeout=0.05, lease=0.2)) as (client, url):
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(url, "go", skill="driven"), "a")
        store.is_down = True
        scripted_agent.enqueue_commands("never stored")
        await scripted_agent.cancelled.wait()
        store.is_down = False
        assert [state for state, _ in summarize_events(await collect_events(stream))] == ["failed"]
    assert "cannot be stored" in caplog.text


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("error_type", [StoreUnavailableError, OSError])
async def test_store_error_text_is_logged_and_sent_only_in_debug_mode(
    serve, scripted_agent, protocol, error_type, debug, caplog
):
    class BrokenStore(MemoryStore):
        async def load_task(self, task_id, names):
            raise error_type("Cannot connect to db.internal")

    caplog.set_level(logging.INFO, "a2a_async")
    async with serve(scripted_agent, store=BrokenStore(), debug=debug) as (client, url):
        with pytest.raises(A2AError) as caught:
            await client.get_task_status(url, "any", protocol=protocol, retry=False)
    assert isinstance(caught.value, UnavailableError) is (error_type is StoreUnavailableError)
    assert ("db.internal" in str(caught.value)) is debug
    assert debug or "db.internal" in caplog.text
