"""What readers get when a later attempt writes other output than an earlier one."""

import asyncio
import random

import pytest

from a2a_async import Event, Retry, TaskArtifactUpdateEvent
from a2a_async.testing import serve
from tests.agents import build_limits, collect_events, create_agent, render_text

FAST_RETRY = Retry(attempts=9, first_delay=0.001)


async def run_attempts(attempts, protocol=None, **limits):
    """Run a step whose nth attempt performs `attempts[n]`, and return the events and the stored task."""
    remaining = list(attempts)

    async def skill(task):
        async def generate_output():
            for action in remaining.pop(0):
                await (task.write(action) if isinstance(action, str) else action(task))
            if remaining:
                raise ConnectionError

        await task.write("<")
        await task.run_step(generate_output, name="generate", retry=FAST_RETRY)
        await task.write(">")

    async with serve(create_agent(skill, durable=True), limits=build_limits(**limits)) as (client, url):
        events = await collect_events(stream := client.stream_message(url, "go", protocol=protocol))
        task = await client.get_task_status(url, stream.task.id)
    assert render_text(events) == stream.task.text == task.text
    return events, task


def count_replacements(events):
    return sum(isinstance(event, TaskArtifactUpdateEvent) and event.replaces for event in events)


def list_app_events(events):
    return [(event.event, event.data) for event in events if isinstance(event, Event)]


async def test_repeated_text_is_suppressed_however_it_is_chunked(protocol):
    events, task = await run_attempts([["one t", "wo"], ["o", "ne"], ["one", " two th", "ree"]], protocol)
    assert (task.text, count_replacements(events), list_app_events(events)) == ("<one two three>", 0, [])


@pytest.mark.parametrize("second_attempt", [["one ", "2"], ["one"], []])
async def test_other_text_replaces_the_first_attempt(protocol, second_attempt):
    events, task = await run_attempts([["one ", "two"], second_attempt], protocol)
    assert (task.text, count_replacements(events)) == (f"<{''.join(second_attempt)}>", 1)
    assert list_app_events(events) == [("STEP_RESET", {"step": "generate"})]


@pytest.mark.parametrize("seed", range(20))
async def test_readers_end_with_the_last_attempt(seed):
    generator = random.Random(seed)
    attempts = [generator.choices(["a", "aa", "ab", "é\n"], k=generator.randrange(5)) for _ in range(5)]
    _, task = await run_attempts(attempts)
    assert task.text == f"<{''.join(attempts[-1])}>"


async def test_a_long_replacement_stays_within_max_event_size():
    _, task = await run_attempts([["é" * 500] * 9 + ["a"], ["é" * 500] * 9 + ["b"]], max_event_size=3000)
    assert task.text == f"<{'é' * 4500}b>"


async def test_events_are_not_repeated_and_a_difference_resets_the_step():
    def build_emit_action(value):
        return lambda task: task.emit("THINKING", value)

    events, _ = await run_attempts(
        [
            [build_emit_action("a"), build_emit_action("a"), build_emit_action("b")],
            [build_emit_action("a"), build_emit_action("a"), build_emit_action("c"), build_emit_action("b")],
        ]
    )
    assert [data for _, data in list_app_events(events)] == ["a", "a", "b", {"step": "generate"}, "c", "b"]


async def test_added_artifacts_are_kept_replaced_or_emptied():
    def build_artifact_action(value):
        return lambda task: task.add_artifact({"value": value})

    events, task = await run_attempts(
        [
            [build_artifact_action(1), build_artifact_action(2), build_artifact_action(3)],
            [build_artifact_action(1), build_artifact_action(4)],
        ]
    )
    assert [artifact.data for artifact in task.artifacts] == [None, {"value": 1}, {"value": 4}, None]
    assert count_replacements(events) == 2


async def test_a_retry_leaves_the_text_of_a_concurrent_step():
    async def skill(task):
        attempts = iter(["old", "new"])
        other_has_written = asyncio.Event()

        async def write_then_fail():
            await task.write(text := next(attempts))
            await other_has_written.wait()
            if text == "old":
                raise ConnectionError

        async def write_other():
            await task.write("other ")
            other_has_written.set()

        await asyncio.gather(task.run_step(write_then_fail, retry=FAST_RETRY), task.run_step(write_other))

    async with serve(create_agent(skill, durable=True)) as (client, url):
        assert render_text(await collect_events(client.stream_message(url, "go"))) == "other new"


async def test_changed_top_level_text_keeps_its_order_around_a_finished_step():
    greetings = iter(["Hello ", "Good day "])

    async def skill(task):
        for character in next(greetings):
            await task.write(character)
        await task.run_step(task.write, "step ", name="write")
        await task.write("after")
        await task.request_input("Replay?")

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.run_task(url, "go")
        assert (await client.run_task(url, "yes", task_id=task.id)).text == "Good day step after"
