"""What a step returns and raises on the first run and on replay. A question forces the replay."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from functools import partial
from itertools import count

import msgspec
import pydantic
import pytest

from a2a_async import EncodingError, Retry, StepInterruptedError, TaskFailedError, TaskState
from a2a_async.testing import serve
from tests.agents import create_agent, wait_for_state


@dataclass
class Build:
    tag: str
    created: datetime


class Image(msgspec.Struct):
    layers: tuple[bytes, ...]


class Review(pydantic.BaseModel):
    score: float


class Color(Enum):
    RED = "red"


class QuotaError(Exception):
    def __init__(self, *, limit):
        super().__init__(f"over {limit}")
        self.limit = limit


NOW = datetime(2027, 1, 1, tzinfo=UTC)


async def observe_runs(call_step):
    """Return what `call_step(task)` gives, or raises, on the first run and on replay."""
    outcomes = []

    async def skill(task):
        try:
            outcomes.append(await call_step(task))
        except Exception as error:
            outcomes.append(error)
        await task.request_input("Replay?")

    async with serve(create_agent(skill, durable=True)) as (client, url):
        await client.run_task(url, "yes", task_id=(await client.run_task(url, "go")).id)
    assert len(outcomes) == 2
    return outcomes


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (None, None),
        ({"at": NOW, 1: (b"\xff", {2.0}), "$": 2**70}, dict),
        (Build("v1", NOW), Build),
        ([Build("v1", NOW)], list[Build]),
        (Image((b"\0",)), Image | None),
        (Review(score=1), Review),
        (Color.RED, Color),
    ],
)
async def test_a_result_has_the_same_type_and_value_on_replay(value, annotation):
    calls = []

    async def produce_value() -> annotation:
        calls.append(1)
        return value

    first, replayed = await observe_runs(lambda task: task.run_step(produce_value))
    assert repr(first) == repr(replayed) == repr(value)
    assert calls == [1]


@pytest.mark.parametrize(
    ("value", "annotation", "cause"),
    [
        (Build("v1", NOW), dict, "come back as a dict"),
        ({"build": Build("v1", NOW)}, dict, "come back as a different dict"),
        (object(), object, "not JSON"),
        ("\ud800", str, "surrogate"),
        ("x" * 10 * 2**20, str, "max_event_size"),
    ],
    ids=["annotation", "nested", "object", "surrogate", "size"],
)
async def test_a_result_that_cannot_be_stored_fails_at_once_and_names_the_step(value, annotation, cause):
    async def produce_value() -> annotation:
        return value

    for error in await observe_runs(lambda task: task.run_step(produce_value, name="render", retry=3)):
        assert isinstance(error, EncodingError)
        assert "'render'" in str(error) and cause in str(error)


@pytest.mark.parametrize(
    "error",
    [
        KeyError("missing"),
        QuotaError(limit=3),
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        ExceptionGroup("several", [ValueError(1)]),
    ],
    ids=repr,
)
async def test_an_exception_is_raised_again_on_replay(error):
    def raise_error():
        raise error

    first, replayed = await observe_runs(lambda task: task.run_step(raise_error))
    assert first is error and replayed is not error
    assert (repr(replayed), str(replayed), vars(replayed)) == (repr(error), str(error), vars(error))


async def test_a_synchronous_step_runs_in_a_thread_and_has_its_key():
    async def call_steps(task):
        return [await task.run_step(lambda: (threading.get_ident(), task.step_key)) for _ in range(2)]

    first, replayed = await observe_runs(call_steps)
    assert first == replayed
    assert first[0][0] != threading.get_ident() and first[0][1] != first[1][1]


async def test_retries_are_counted_and_each_attempt_has_a_timeout():
    keys = []

    async def call_step(task):
        async def wait_forever():
            keys.append(task.step_key)
            await asyncio.Future()

        await task.run_step(wait_forever, name="hang", timeout=0.001, retry=Retry(attempts=2, first_delay=0.001))

    for error in await observe_runs(call_step):
        assert repr(error) == repr(TimeoutError("The step 'hang' exceeded its timeout (0.001 s)"))
    assert len(keys) == 3 and len(set(keys)) == 1


async def test_results_are_released_in_their_recorded_order():
    async def call_steps(task):
        order = []
        release_events = [asyncio.Event() for _ in range(5)]
        release_events[3].set()

        async def run_branch(number):
            await task.run_step(release_events[number].wait, name=f"step {number}")
            order.append(number)
            release_events[(number + 2) % 5].set()

        await asyncio.gather(*map(run_branch, range(5)))
        return order

    assert await observe_runs(call_steps) == [[3, 0, 2, 4, 1]] * 2


async def test_equal_calls_in_branches_that_change_order_keep_their_own_results():
    delays = iter([0.0, 0.05, 0.05, 0.0])

    async def call_steps(task):
        async def run_branch(name, delay):
            await task.run_step(str.upper, name)
            await asyncio.sleep(delay)
            return await task.run_step(lambda: name)

        return await asyncio.gather(*(run_branch(name, next(delays)) for name in "ab"))

    assert await observe_runs(call_steps) == [["a", "b"]] * 2


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_step_that_a_timeout_cancelled_is_cancelled_again_without_running():
    calls = []

    async def wait_forever():
        calls.append(1)
        await asyncio.Future()

    for error in await observe_runs(lambda task: asyncio.wait_for(task.run_step(wait_forever), 0.02)):
        assert isinstance(error, TimeoutError)
    assert calls == [1]


@pytest.mark.parametrize("bind", [lambda number: (abs, number), lambda number: (partial(abs, number),)])
async def test_changed_arguments_fail_the_task_and_name_the_step(bind, caplog):
    numbers = count()

    async def skill(task):
        await task.run_step(*bind(next(numbers)), name="charge")
        await task.request_input("Replay?")

    async with serve(create_agent(skill, durable=True)) as (client, url):
        with pytest.raises(TaskFailedError, match=r"step 'charge' was called with other arguments"):
            await client.run_task(url, "yes", task_id=(await client.run_task(url, "go")).id)
    assert "ReplayMismatchError" in caplog.text


async def test_after_a_code_change_new_steps_run_and_removed_ones_are_skipped(start_server):
    calls = []

    def record_call(name):
        calls.append(name)
        return name

    def build_version(*names):
        async def skill(task):
            results = [await task.run_step(record_call, name, name=name) for name in names]
            return [*results, (await task.request_input("Go on?")).text]

        return create_agent(skill, durable=True)

    old = await start_server(build_version("fetch", "lint", "build"))
    task = await old.client.run_task(old.url, "go")
    new = await start_server(build_version("scan", "fetch", "build"))
    assert (await new.client.run_task(new.url, "yes", task_id=task.id)).data == ["scan", "fetch", "build", "yes"]
    assert calls == ["fetch", "lint", "build", "scan"]
    assert [step.name for step in (await new.get_steps(task.id)).steps] == [*calls[:3], "request_input", "scan"]


@pytest.mark.parametrize("at_most_once", [False, True])
async def test_an_interrupted_step_runs_again_unless_it_is_at_most_once(start_server, at_most_once):
    keys = asyncio.Queue()

    def build_version(hangs):
        async def skill(task):
            async def charge_card():
                keys.put_nowait(task.step_key)
                return await asyncio.Future() if hangs else "charged"

            try:
                return await task.run_step(charge_card, at_most_once=at_most_once)
            except StepInterruptedError as error:
                return f"check {error.step_name.rpartition('.')[2]}"

        return create_agent(skill, durable=True)

    old = await start_server(build_version(True))
    task = await old.client.submit_task(old.url, "go")
    first_key = await keys.get()
    await old.stop()
    new = await start_server(build_version(False))
    task = await wait_for_state(new.client, new.url, task, TaskState.COMPLETED)
    assert task.text == ("check charge_card" if at_most_once else "charged")
    assert keys.empty() if at_most_once else keys.get_nowait() == first_key
    assert [recovery.cause for recovery in (await new.get_steps(task.id)).recoveries] == ["handover"]


@pytest.mark.parametrize(
    "call", [lambda task: task.run_step(int), lambda task: task.request_input("?"), lambda task: task.sleep(1)]
)
async def test_a_durable_call_in_a_step_or_in_an_ordinary_skill_is_rejected(call):
    for error in await observe_runs(lambda task: task.run_step(call, task, name="outer")):
        assert isinstance(error, TypeError) and "'outer'" in str(error) and "without run_step()" in str(error)

    async def ordinary_skill(task):
        with pytest.raises(TypeError, match=r"durable=True") as caught:
            await call(task)
        return str(caught.value)

    async with serve(create_agent(ordinary_skill)) as (client, url):
        assert (await client.run_task(url, "go")).text.startswith("task.")


async def test_the_journal_takes_no_event_position_and_is_never_shown():
    async def skill(task):
        await task.run_step(str.upper, "secret")

    async with serve(create_agent(skill, durable=True)) as (client, url):
        events = [event async for event in client.stream_message(url, "go")]
        task = await client.get_task_status(url, events[0].id)
    assert [event.status.state.label for event in events] == ["submitted", "working", "completed"]
    assert "secret" not in repr([events, task]).lower()
