"""Each kind of skill is crashed at every store write, and must end as an unbroken run does."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest

from a2a_async import A2AServer, Agent, InputRequired, Rejected, Retry, TaskState
from a2a_async.testing import check_durability, serve

FAST_RETRY = Retry(attempts=3, first_delay=0.001)


@dataclass
class Order:
    id: int
    items: tuple[str, ...] = ()


class PaymentError(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def create_agent(skill):
    agent = Agent("Durable")
    agent.skill(skill, durable=True)
    return agent


async def double_value(number):
    await asyncio.sleep(0)
    return number * 2


async def stream_words(task, text, name=None):
    for word in text.split():
        await task.write(word + " ", name=name)
        await asyncio.sleep(0.001)
    return len(text)


def load_order(order_id) -> Order:
    return Order(order_id, ("tea",))


async def run_sequential_steps(task):
    await task.write("start ")
    await task.progress("loading", 10)
    order = await task.run_step(load_order, 7)
    length = await task.run_step(stream_words, task, "one two three")
    await task.emit("LOADED", {"id": order.id})
    await task.add_artifact({"items": order.items}, name="order")
    await task.write(f"{order} {length}")
    await task.run_step(double_value, 1)
    return "end"


async def run_concurrent_steps(task):
    async def run_branch(name):
        await task.run_step(stream_words, task, f"{name}1 {name}2", name)
        return await task.run_step(double_value, name)

    for name in "ab":
        await task.write(":", name=name)
    async with asyncio.TaskGroup() as group:
        branches = [group.create_task(run_branch(name)) for name in "ab"]
    return [branch.result() for branch in branches] + await asyncio.gather(
        *(task.run_step(double_value, n) for n in (1, 2))
    )


async def run_step_loop(task):
    total = 1
    for _ in range(3):
        total += await task.run_step(double_value, 1) + await task.run_step(double_value, total)
        await task.write(f"{total} ")


async def caught_exception(task):
    async def charge_card():
        await task.write("charging ")
        raise PaymentError(402, reason="declined")

    try:
        await task.run_step(charge_card)
    except PaymentError as error:
        await task.write(f"{error.code} {error}")
    await task.run_step(double_value, 1)
    return Rejected("No money")


async def pause_repeatedly(task):
    await task.write("before")
    order = await task.request_input("Which order?", Order)
    await task.run_step(stream_words, task, f"order {order.id}")
    await task.sleep(0.002)
    answer = await task.request_auth("Sign in")
    await task.write(f"{task.message.text} {answer.text}")


async def returned_pause(task):
    task.saved["total"] = task.saved.get("total", 0) + await task.run_step(double_value, int(task.message.text))
    await task.write(str(task.saved["total"]))
    return InputRequired("More?") if task.saved["total"] < 5 else None


async def race_steps(task):
    async def wait_forever():
        await asyncio.Future()

    branches = [asyncio.create_task(task.run_step(wait_forever)), asyncio.create_task(task.run_step(double_value, 2))]
    (winner,), (loser,) = await asyncio.wait(branches, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    await asyncio.wait([loser])
    return await task.run_step(double_value, winner.result())


async def update_conversation(task):
    async with task.open_conversation() as opened:
        opened.saved.setdefault("words", []).append((await task.request_input("Word?")).text)
    async with task.open_conversation() as opened:
        return opened.saved


@pytest.mark.parametrize(
    ("skill", "answers", "expected_text", "expected_data"),
    [
        (run_sequential_steps, [], "start one two three Order(id=7, items=('tea',)) 13end", {"items": ["tea"]}),
        (run_concurrent_steps, [], ":a1 a2 :b1 b2 ", ["aa", "bb", 2, 4]),
        (run_step_loop, [], "5 17 53 ", None),
        (caught_exception, [], "charging 402 402: declined", None),
        (pause_repeatedly, [{"id": 3}, "ok"], "before\n\norder 3 \n\n1 ok", None),
        (returned_pause, ["2"], "2\n\n6", None),
        (race_steps, [], "", 8),
        (update_conversation, ["hi"], "", {"words": ["hi"]}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_a_crash_at_any_write_changes_nothing(skill, answers, expected_text, expected_data):
    report = await check_durability(create_agent(skill), "1", answers=answers)
    assert report.task.state is (TaskState.REJECTED if skill is caught_exception else TaskState.COMPLETED)
    assert report.task.data == expected_data
    assert report.task.text == expected_text
    assert report.crash_count >= 6


async def test_a_finished_step_never_runs_again():
    returned_keys = set()
    repeated_keys = []

    async def skill(task):
        async def record_run(number):
            if (task.id, number) in returned_keys:
                repeated_keys.append(number)
            return task.step_key

        async def run_branch(number):
            key = await task.run_step(record_run, number)
            returned_keys.add((task.id, number))
            return key

        await run_branch(0)
        return len(set(await asyncio.gather(*map(run_branch, (1, 2, 3))) + [await run_branch(4)]))

    assert (await check_durability(create_agent(skill), "go")).task.data == 4
    assert repeated_keys == []


async def test_retries_survive_a_crash_and_do_not_repeat_output():
    attempt_counts = Counter()

    async def skill(task):
        async def call_model():
            attempt_counts[task.step_key] += 1
            await task.progress("calling")
            await task.write("Hello, ")
            if attempt_counts[task.step_key] < 3:
                raise ConnectionError
            await task.write("world")

        await task.run_step(call_model, retry=FAST_RETRY)

    assert (await check_durability(create_agent(skill), "go")).task.text == "Hello, world"


@pytest.mark.parametrize("forward_output", [False, True])
async def test_delegation_starts_one_child_and_relays_its_question(forward_output):
    child_agent = Agent("Child")
    child_ids = set()
    parent_ids = set()

    @child_agent.skill
    async def review(task):
        child_ids.add(task.id)
        await stream_words(task, f"got {task.message.text}")
        return InputRequired("Sure?") if len(task.history) == 1 else {"approved": True}

    async with serve(A2AServer(child_agent)) as (_, child_url):

        async def delegate_to_child(task):
            parent_ids.add(task.id)
            child = await task.delegate(child_url, "code", forward_output=forward_output)
            await task.write(f"<{child.text}>")

        report = await check_durability(create_agent(delegate_to_child), "go", answers=["yes"])
    forwarded = "got code \n\ngot yes " if forward_output else ""
    assert report.task.text == forwarded + "<got code \n\ngot yes >"
    assert report.task.data == ({"approved": True} if forward_output else None)
    assert [message.text for message in report.task.history] == ["go", "Sure?", "yes"]
    assert len(child_ids) == len(parent_ids) == report.crash_count + 3


@pytest.mark.parametrize("seed", range(4))
async def test_a_random_program_survives_every_crash(seed):
    async def run_program(task, generator, depth, name):
        for _ in range(3):
            value = generator.randrange(3)
            match generator.choice(["write", "emit", "step", "stream", "artifact"] + ["fork"] * depth):
                case "write":
                    await task.write(f"w{value}", name=name)
                case "emit":
                    await task.emit("NOTE", value)
                case "step":
                    await task.write(f"s{await task.run_step(double_value, value)}", name=name)
                case "stream":
                    await task.run_step(stream_words, task, f"x{value} y", name)
                case "artifact" if depth:
                    await task.add_artifact(f"a{generator.random()}", artifact_id=f"id{value}")
                case "fork":
                    branches = [(random.Random(generator.random()), depth - 1, child) for child in "lr"]
                    await asyncio.gather(*(run_program(task, *branch) for branch in branches))

    async def skill(task):
        generator = random.Random(seed)
        for name in ("", "l", "r"):
            await task.write(":", name=name)
        for _ in range(2):
            await run_program(task, generator, 1, "")
            await task.run_step(double_value, 0)

    assert (await check_durability(create_agent(skill), "go")).task.state is TaskState.COMPLETED


async def test_the_check_reports_a_value_that_varies_outside_a_step(caplog):
    counters = {}

    async def skill(task):
        await task.run_step(double_value, next(counters.setdefault(task.id, count())))

    with pytest.raises(AssertionError, match=r"(?s)a crash \w+ store write \d.*final status.*'double_value'"):
        await check_durability(create_agent(skill), "go")


async def test_the_check_does_not_wait_for_a_long_sleep():
    async def skill(task):
        await task.sleep(3600)
        return "awake"

    assert (await asyncio.wait_for(check_durability(create_agent(skill), "go"), 20)).task.text == "awake"
