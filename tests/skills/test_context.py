"""The task context that a skill receives, and how its output and result are handled."""

import asyncio
import contextlib
import time
from contextvars import ContextVar

import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    A2AServer,
    Agent,
    Artifact,
    EncodingError,
    Failed,
    InputRequired,
    InternalError,
    Message,
    Part,
    TaskFailedError,
    TaskState,
)
from a2a_async.testing import serve, serve_app
from tests.agents import build_limits, collect_events, read_until_text, summarize_events


def create_agent(skill, **options):
    agent = Agent("Test")
    agent.skill(**options)(skill)
    return agent


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


async def test_a_turn_sees_its_task():
    observed = []

    async def skill(task):
        observed.append(
            (
                task.metadata,
                [message.text for message in task.history],
                [artifact.text for artifact in task.artifacts],
                dict(task.saved),
            )
        )
        task.saved["secret"] = 2**70
        await task.write("out")
        return InputRequired("Sure?")

    async with serve(create_agent(skill)) as (client, url):
        task = await client.run_task(url, "one", metadata={"a": 1})
        task = await client.run_task(url, "two", task_id=task.id, metadata={"b": 2})
    assert observed == [
        ({"a": 1}, ["one"], [], {}),
        ({"a": 1, "b": 2}, ["one", "Sure?", "two"], ["out"], {"secret": 2**70}),
    ]
    assert "secret" not in repr(task)


async def test_changing_a_value_after_sending_it_changes_nothing():
    async def skill(task):
        await task.add_artifact(value := {"n": 1})
        value["n"] = 2
        task.message.data["n"] = 2
        task.history[0].data["n"] = 2
        task.artifacts[0].data["n"] = 2
        for _ in range(50):  # enough for a checkpoint
            await task.write("x")

    async with serve(create_agent(skill)) as (client, url):
        task = await client.get_task_status(url, await client.run_task(url, {"n": 1}))
    assert task.data == task.history[0].data == {"n": 1}


async def test_named_writes_are_separate_artifacts_with_their_ends_marked(scripted_agent):
    scripted_agent.enqueue_commands("a", lambda task: task.write("1", name="notes"), "b", None)
    async with serve(scripted_agent) as (client, url):
        events = await collect_events(stream := client.stream_message(url, "go", skill="driven"))
    assert [(event.text, event.append, event.last_chunk) for event in events[2:-1]] == [
        ("a", False, False), ("1", False, False), ("b", True, False), ("", True, True), ("", True, True),
    ]  # fmt: skip
    assert [(artifact.name, artifact.text) for artifact in stream.task.artifacts] == [(None, "ab"), ("notes", "1")]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda task: task.write(b"bytes"), "takes text"),
        (lambda task: task.write("\udc00"), "surrogate"),
        (lambda task: task.write("x" * 3000), "max_event_size"),
        (lambda task: task.add_artifact({"a": object()}), "not JSON"),
        (lambda task: task.add_artifact([float("nan")]), "NaN"),
        (lambda task: task.add_artifact(build_nested_list(200)), "nested"),
        (lambda task: task.add_artifact(Part()), "exactly one"),
        (lambda task: task.add_artifact("x", name=5), "name"),
        (lambda task: task.progress("x", float("inf")), "number"),
        (lambda task: task.progress("x", 150), "0 to 100"),
        (lambda task: task.progress("x", "half"), "number"),
        (lambda task: task.emit("state", {}), "other than"),
        (lambda task: task.emit("", {}), "needs a name"),
        (lambda task: task.emit("a\nb", {}), "one line"),
    ],
)
async def test_a_bad_value_raises_in_the_skill_and_sends_nothing(action, cause):
    async def skill(task):
        await task.write("a")
        with pytest.raises(EncodingError, match=cause):
            await action(task)
        await task.write("b")

    async with serve(create_agent(skill), limits=build_limits(max_event_size=2000)) as (client, url):
        events = await collect_events(client.stream_message(url, "go"))
    assert summarize_events(events)[2:] == [("text", "a"), ("text", "b"), ("text", ""), ("completed", "")]


@pytest.mark.parametrize(
    "result", [object(), {1.5: float("nan")}, Failed(object()), InputRequired([Part()]), Artifact([], artifact_id="x")]
)
async def test_a_result_that_cannot_be_sent_fails_the_task(result, caplog):
    async def skill(task):
        return result

    async with serve(create_agent(skill)) as (client, url):
        with pytest.raises(TaskFailedError):
            await client.run_task(url, "go")
    assert "EncodingError" in caplog.text


async def test_output_is_bounded_and_the_task_still_ends(caplog):
    async def skill(task):
        while True:
            await task.write("x" * 100)

    async with serve(create_agent(skill), limits=build_limits(max_task_size=50_000)) as (client, url):
        with pytest.raises(TaskFailedError) as caught:
            await client.run_task(url, "go")
    assert 0 < len(caught.value.task.text) < 50_000
    assert "max_task_size" in caplog.text


@pytest.mark.parametrize(
    "error", [asyncio.CancelledError(), BaseExceptionGroup("", [asyncio.CancelledError()]), SystemExit(2)]
)
async def test_whatever_a_skill_raises_its_task_ends(error, caplog):
    async def skill(task):
        raise error

    async with serve(create_agent(skill)) as (client, url):
        with pytest.raises(TaskFailedError):
            await client.run_task(url, "go")
    assert "failed on task" in caplog.text


@pytest.mark.parametrize("block_seconds", [0, 0.003])
async def test_a_skill_that_never_yields_can_be_read_and_canceled(block_seconds):
    async def skill(task):
        for _ in range(10**6):
            time.sleep(block_seconds)
            await task.write("x")

    async with serve(create_agent(skill)) as (client, url):
        await read_until_text(stream := client.stream_message(url, "go"), "x")
        assert (await client.cancel_task(url, stream.task)).state is TaskState.CANCELED


async def test_a_terminal_state_is_final():
    rejected = asyncio.Event()

    async def skill(task):
        await task.write("a")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        with pytest.raises(asyncio.CancelledError):
            await task.write("too late")
        rejected.set()
        return "too late"

    async with serve(create_agent(skill)) as (client, url):
        await read_until_text(stream := client.stream_message(url, "go"), "a")
        await client.cancel_task(url, stream.task)
        await rejected.wait()
        task = await client.get_task_status(url, stream.task)
    assert (task.state, task.text) == (TaskState.CANCELED, "a")


async def test_a_turn_has_a_timeout(scripted_agent):
    async with serve(scripted_agent, limits=build_limits(turn_timeout=0.05, lease=0.2)) as (client, url):
        with pytest.raises(TaskFailedError, match="turn_timeout"):
            await client.run_task(url, "go", skill="driven")


async def test_paused_tasks_hold_no_asyncio_task(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        await client.run_task(url, "a", skill="ask")
        task_count = len(asyncio.all_tasks())
        for _ in range(100):
            await client.run_task(url, "a", skill="ask")
        assert len(asyncio.all_tasks()) < task_count + 10


async def test_a_direct_skill_has_no_task_and_hides_its_errors(caplog):
    async def skill(task):
        await task.write("x")

    async with serve(create_agent(skill, direct=True)) as (client, url):
        with pytest.raises(InternalError) as caught:
            await client.run_task(url, "go")
    assert "return its answer" in caplog.text and "return its answer" not in str(caught.value)


async def test_the_requests_context_variables_reach_the_skill():
    run_id = ContextVar("run_id")

    @web.middleware
    async def set_run_id(request, handler):
        run_id.set(request.headers.get("X-Run"))
        return await handler(request)

    async def skill(task):
        return run_id.get()

    app = A2AServer(create_agent(skill)).mount(web.Application(middlewares=[set_run_id]))
    async with serve_app(app) as url, A2AClient() as client:
        assert [(await client.run_task(url, "", headers={"X-Run": run})).text for run in "ab"] == ["a", "b"]


@pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3"])
@pytest.mark.usefixtures("stall_free_clock")
async def test_a_slow_direct_skill_is_waited_for(protocol):
    async def skill(task):
        await asyncio.sleep(1)
        return "at last"

    async with serve(create_agent(skill, direct=True), limits=build_limits(heartbeat=0.02)) as (client, url):
        assert (await client.run_task(url, "hi", protocol=protocol, idle_timeout=0.6)).text == "at last"


async def test_a_direct_skill_that_exits_fails_only_its_call(caplog):
    async def skill(task):
        raise SystemExit

    async with serve(create_agent(skill, direct=True)) as (client, url):
        with pytest.raises(InternalError):
            await client.run_task(url, "hi")
    assert "SystemExit" in caplog.text


async def test_artifacts_forwarded_from_other_tasks_replace_nothing(scripted_agent):
    async def delegate(task):
        await task.write("mine ")
        for word in ("first ", "second"):
            await task.add_artifact((await client.run_task(url, word)).artifacts[0])

    async with serve(scripted_agent) as (client, url), serve(create_agent(delegate)) as (_, front_url):
        assert (await client.run_task(front_url, "go")).text == "mine first second"


async def test_concurrent_writers_lose_nothing_while_they_wait_for_the_store(protocol):
    chunks = [f"{number:<9000}" for number in range(30)]

    async def fan_out(task):
        async def write_chunks(name):
            for chunk in chunks:
                await task.write(chunk, name=name)

        await asyncio.gather(*map(write_chunks, "abc"))

    async with serve(create_agent(fan_out)) as (client, url):
        task = await client.run_task(url, "go", protocol=protocol)
    assert {artifact.name: artifact.text for artifact in task.artifacts} == dict.fromkeys("abc", "".join(chunks))


async def test_progress_given_only_a_number_is_rejected():
    async def report_context(task):
        with pytest.raises(EncodingError, match="takes text and a number"):
            await task.progress(50)
        return "rejected"

    async with serve(create_agent(report_context)) as (client, url):
        assert (await client.run_task(url, "go")).text == "rejected"


@pytest.mark.parametrize(
    "content",
    [Part(b"abc"), Part(raw="abcd"), Message("hi"), Message([Part(b"abc")]), Artifact(["hi"], artifact_id="a")],
)
async def test_mistyped_content_is_rejected_on_both_sides(content, protocol):
    async def add_artifacts(task):
        with pytest.raises(EncodingError, match="Part"):
            await task.add_artifact(content)
        return "rejected"

    async with serve(create_agent(add_artifacts)) as (client, url):
        assert (await client.run_task(url, "go")).text == "rejected"
        with pytest.raises(EncodingError, match="Part"):
            await client.run_task(url, content, protocol=protocol)


async def test_a_skill_that_has_filled_its_task_can_still_complete_it():
    async def fill_task(task):
        with contextlib.suppress(EncodingError):
            for _ in range(5000):
                await task.write("x")

    async with serve(create_agent(fill_task), limits=build_limits(max_task_size=5000)) as (client, url):
        task = await client.run_task(url, "go")
    assert task.state is TaskState.COMPLETED
    assert 0 < len(task.text) < 5000
