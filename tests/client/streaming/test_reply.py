"""Agents that stream their answer as one Message per token."""

import asyncio

import pytest

from a2a_async import StreamInterruptedError, TaskState
from tests.agents import collect_events
from tests.client.peers import DISCONNECT, HANG, build_message_event, build_status_update, build_task, serve_a2a_peer

TOKENS = [build_message_event(text, f"message-{index}") for index, text in enumerate(["one ", "two ", "three"])]
USER_MESSAGE = {"messageId": "question", "role": "ROLE_USER", "parts": [{"text": "go"}]}


async def test_tokens_without_a_task_are_yielded_unchanged_and_joined():
    async with serve_a2a_peer(SendStreamingMessage=[TOKENS]) as (client, url, _):
        events = await collect_events(stream := client.stream_message(url, "go"))
    assert [event.text for event in events] == ["one ", "two ", "three"]
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "one two three")


async def test_slow_token_is_awaited_beyond_the_grace_period():
    may_continue = asyncio.Event()
    async with serve_a2a_peer(SendStreamingMessage=[[TOKENS[0], may_continue, *TOKENS[1:]]]) as (client, url, _):
        await anext(stream := client.stream_message(url, "go"))
        asyncio.get_running_loop().call_later(0.7, may_continue.set)
        await collect_events(stream)
    assert stream.task.text == "one two three"


@pytest.mark.parametrize("has_opening_task", [True, False])
@pytest.mark.parametrize(
    "stored_replies",
    [[], TOKENS, TOKENS[:1], [build_message_event("one two three")]],
    ids=["none", "each", "first", "whole"],
)
async def test_tokens_within_a_task_are_joined_whatever_the_agent_stores(has_opening_task, stored_replies):
    script = [*[build_task("working")] * has_opening_task, *TOKENS, build_status_update("completed")]
    stored = build_task("completed", history=[USER_MESSAGE, *(reply["message"] for reply in stored_replies)])
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[stored]) as (client, url, _):
        assert (await client.run_task(url, "go")).text == "one two three"


async def test_messages_separated_by_another_event_are_separate_replies():
    script = [
        build_task("working"),
        build_message_event("Searching"),
        build_status_update("working"),
        *TOKENS,
        build_status_update("completed"),
    ]
    async with serve_a2a_peer(SendStreamingMessage=[script]) as (client, url, _):
        task = await client.run_task(url, "go")
    assert [message.text for message in task.history] == ["Searching", "one two three"]


@pytest.mark.parametrize("opening", [[], [build_task("working")]], ids=["no task", "task"])
async def test_disconnect_between_tokens_that_are_not_stored_raises(opening):
    script = [*opening, *TOKENS[:2], DISCONNECT]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_task("completed")]) as (client, url, _):
        with pytest.raises(StreamInterruptedError):
            await client.run_task(url, "go")


async def test_disconnect_between_tokens_that_are_stored_loses_nothing():
    script = [build_task("working"), *TOKENS[:2], DISCONNECT]
    stored = build_task("completed", history=[USER_MESSAGE, *(token["message"] for token in TOKENS)])
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[stored]) as (client, url, _):
        assert (await client.run_task(url, "go")).text == "one two three"


@pytest.mark.parametrize("ending", [HANG, DISCONNECT])
async def test_single_message_is_a_complete_reply_however_the_stream_ends(ending):
    async with serve_a2a_peer(SendStreamingMessage=[[TOKENS[0], ending]]) as (client, url, _):
        assert (await client.run_task(url, "go", idle_timeout=0.1)).text == "one "
