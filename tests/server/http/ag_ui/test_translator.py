"""What the real AG-UI client holds after each kind of output."""

import asyncio
import json
import random
from base64 import b64encode

import pytest

from a2a_async import Agent, Failed, Part, Rejected, Retry
from a2a_async.testing import serve

NO_BACKOFF = Retry(attempts=1, first_delay=0.001)


def serve_skill(function, **options):
    agent = Agent("Test")
    agent.skill(**options)(function)
    return serve(agent, ag_ui=True)


async def emit_thoughts(task, thoughts):
    for thought in thoughts:
        await task.emit("THINKING_START", {"content": thought})


async def emit_call(task, call_id, arguments, *, is_complete=True):
    await task.emit("TOOL_CALL_START", {"toolCallId": call_id, "toolName": "search"})
    await task.emit("TOOL_CALL_DELTA", {"toolCallId": call_id, "delta": arguments})
    if is_complete:
        await task.emit("TOOL_CALL_END", {"toolCallId": call_id})


async def emit_result(task, call_id):
    await task.emit("TOOL_RESULT", {"toolCallId": call_id, "isError": False, "state": "success"})


async def test_reasoning_text_and_tool_calls_keep_their_order(thread):
    async def answer(task):
        await task.emit("THINKING_START", {"content": ""})
        await task.emit("THINKING_START", {"content": "Hm"})
        await task.emit("THINKING_START", {"content": "m."})
        await task.write("Searching.\n\ndata: é🙂")
        await emit_call(task, "c1", '{"q":', is_complete=False)
        await emit_call(task, "c2", "{}")
        await task.emit("TOOL_CALL_DELTA", {"toolCallId": "c1", "delta": "1}"})
        await emit_result(task, "c1")
        await emit_result(task, "c2")
        await task.write("Found it.")

    async with serve_skill(answer) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert [message["role"] for message in run.messages] == [
        "user",
        "reasoning",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert run.get_contents("reasoning") == ["Hmm."]
    assert run.get_contents() == ["Searching.\n\ndata: é🙂", "Found it."]
    assert run.get_tool_calls() == [("c1", "search", '{"q":1}'), ("c2", "search", "{}")]
    assert json.loads(run.get_contents("tool")[0]) == {"isError": False, "state": "success"}
    assert run.events[-1]["outcome"] == {"type": "success"}


async def test_a_reused_tool_call_id_does_not_overwrite_the_earlier_call(thread):
    async def answer(task):
        await emit_call(task, "call_0", task.message.text)
        await emit_result(task, "call_0")

    async with serve_skill(answer) as (_, url):
        await thread.run_agent(url, "1")
        run = await thread.run_agent(url, "2")
    assert run.get_tool_calls() == [("call_0", "search", "1"), ("call_0~1", "search", "2")]


async def test_a_plan_is_an_activity_and_its_active_items_are_steps(thread):
    items = [
        {"id": "1", "subject": "Read", "state": "in_progress"},
        {"id": "2", "subject": "Write", "state": "pending"},
    ]

    async def answer(task):
        await task.emit("PLAN_UPDATE", {"tasks": items})
        await task.emit("TASK_UPDATE", {"id": "1", "state": "completed"})
        await task.emit("TASK_UPDATE", {"id": "2", "state": "in_progress"})
        await task.emit("STEP_STARTED", {"stepName": "Check"})
        await task.emit("STEP_FINISHED", {"stepName": "Check"})

    async with serve_skill(answer) as (_, url):
        run = await thread.run_agent(url, "hi")
    [plan] = run.get_contents("activity")
    assert plan == {"tasks": [items[0] | {"state": "completed"}, items[1] | {"state": "in_progress"}]}
    assert [(event["type"], event["stepName"]) for event in run.events if "stepName" in event] == [
        ("STEP_STARTED", "Read"),
        ("STEP_FINISHED", "Read"),
        ("STEP_STARTED", "Write"),
        ("STEP_STARTED", "Check"),
        ("STEP_FINISHED", "Check"),
        ("STEP_FINISHED", "Write"),
    ]


async def test_progress_state_and_other_events(thread):
    async def answer(task):
        await task.progress("Halfway", 50)
        await task.emit("STATE_SNAPSHOT", {"snapshot": {"count": 1}})
        await task.emit("CUSTOM", {"name": "inner", "value": None})
        await task.emit("TOOL_CALL_START", "malformed")

    async with serve_skill(answer) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert run.state == {"count": 1}
    assert [(event["name"], event["value"]) for event in run.get_events("CUSTOM")] == [
        ("progress", {"message": "Halfway", "progress": 50}),
        ("inner", None),
        ("TOOL_CALL_START", "malformed"),
    ]


async def test_data_and_files_are_activities(thread):
    async def answer(task):
        await task.add_artifact(b"\0\1", filename="a.bin", media_type="application/octet-stream")
        await task.add_artifact("a,b", filename="a.csv")
        await task.add_artifact({"total": 1}, artifact_id="total", name="Total")
        await task.add_artifact({"total": 2}, artifact_id="total", name="Total")
        await task.add_artifact([Part("Hm", metadata={"adk_thought": True}), Part("Done")])

    async with serve_skill(answer) as (_, url):
        await thread.run_agent(url, "first")
        run = await thread.run_agent(url, "second")
    assert [content["parts"] for content in run.get_contents("activity")] == 2 * [
        [{"raw": b64encode(b"\0\1").decode(), "filename": "a.bin", "mediaType": "application/octet-stream"}],
        [{"text": "a,b", "filename": "a.csv"}],
        [{"data": {"total": 2}}],
    ]
    assert (run.result, run.get_contents(), run.get_contents("reasoning")) == ({"total": 2}, 2 * ["Done"], 2 * ["Hm"])


@pytest.mark.parametrize("direct", [False, True])
async def test_a_returned_answer(thread, direct):
    async def answer(task):
        return [Part("Here"), Part(data=[1])]

    async with serve_skill(answer, direct=direct) as (_, url):
        await thread.run_agent(url, "first")
        run = await thread.run_agent(url, "second")
    assert (run.get_contents(), run.result, len(run.get_contents("activity"))) == (["Here", "Here"], [1], 2)


@pytest.mark.parametrize(("outcome", "code"), [(Failed, "TASK_FAILED"), (Rejected, "TASK_REJECTED")])
async def test_a_failure_is_a_run_error_and_keeps_the_text(thread, outcome, code):
    async def answer(task):
        await task.write("Partial")
        return outcome("No stock")

    async with serve_skill(answer) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert run.events[-1] == {"type": "RUN_ERROR", "message": "No stock", "code": code}
    assert run.get_contents() == ["Partial"]


@pytest.mark.parametrize("direct", [False, True])
async def test_an_exception_is_logged_and_not_sent(thread, direct, caplog):
    async def answer(task):
        raise ValueError("secret")

    async with serve_skill(answer, direct=direct) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert run.events[-1]["type"] == "RUN_ERROR"
    assert "secret" in caplog.text and "secret" not in json.dumps(run.events)


async def test_a_second_attempt_replaces_the_first_and_keeps_the_rest_of_the_thread(thread):
    attempts = []

    async def answer(task):
        async def call_model():
            attempts.append(name := f"attempt {len(attempts) + 1}")
            await task.emit("THINKING_START", {"content": f"Thinking in {name}"})
            await task.write(f"Text of {name}")
            await emit_call(task, name, "{}", is_complete=len(attempts) % 2 == 0)
            if len(attempts) % 2:
                raise ConnectionError

        await task.add_artifact({"kept": True})
        await task.write("Intro")
        await task.run_step(call_model, retry=NO_BACKOFF)

    async with serve_skill(answer, durable=True) as (_, url):
        await thread.run_agent(url, "first")
        run = await thread.run_agent(url, "second")
    assert run.get_contents("user") == ["first", "second"]
    assert run.get_contents() == ["Intro", "Text of attempt 2", "Intro", "Text of attempt 4"]
    assert run.get_contents("reasoning") == ["Thinking in attempt 2", "Thinking in attempt 4"]
    assert [call_id for call_id, *_ in run.get_tool_calls()] == ["attempt 2", "attempt 4"]
    assert len(run.get_contents("activity")) == 2


async def test_output_that_a_second_attempt_repeats_survives_its_reset(thread):
    texts = ["draft", "final"]

    async def answer(task):
        async def call_model():
            await task.emit("THINKING_START", {"content": "Same"})
            await task.write(texts.pop(0))
            await emit_call(task, "c1", '{"q":1}')
            if texts:
                await task.add_artifact({"stale": True})
                raise ConnectionError

        await task.run_step(call_model, retry=NO_BACKOFF)
        await emit_result(task, "c1")

    async with serve_skill(answer, durable=True) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert (run.get_contents(), run.get_contents("reasoning")) == (["final"], ["Same"])
    assert run.get_tool_calls() == [("c1", "search", '{"q":1}')]
    assert (run.result, [content["parts"] for content in run.get_contents("activity")]) == (None, [[]])


async def test_a_second_response_that_starts_like_the_first_is_shown_whole(thread):
    responses = [(["So ", "yes"], ['{"q":', "1}"]), (["So ", "yes"], ['{"q":', "2}"]), (["So ", "no"], ['{"q":', "3}"])]

    async def answer(task):
        async def call_model():
            thoughts, deltas = responses.pop(0)
            await emit_thoughts(task, thoughts)
            await emit_call(task, "c1", deltas[0], is_complete=False)
            await task.emit("TOOL_CALL_DELTA", {"toolCallId": "c1", "delta": deltas[1]})
            if responses:
                raise ConnectionError

        await task.run_step(call_model, retry=Retry(attempts=2, first_delay=0.001))
        await emit_result(task, "c1")

    async with serve_skill(answer, durable=True) as (_, url):
        run = await thread.run_agent(url, "hi")
    assert (run.get_contents("reasoning"), run.get_tool_calls()) == (["So no"], [("c1", "search", '{"q":3}')])


async def test_reasoning_and_arguments_are_those_of_the_last_attempt_of_each_step(thread):
    def build_attempts(seed):
        generator = random.Random(seed)
        return [[generator.choices("ab%", k=generator.randrange(5)) for _ in range(3)] for _ in range(2)]

    async def stream_attempt(task, call_id, attempts):
        await task.emit("TOOL_CALL_START", {"toolCallId": call_id, "toolName": "search"})
        for chunk in attempts.pop(0):
            if chunk == "%":
                await task.progress("thinking")
            else:
                await emit_thoughts(task, chunk)
                await task.emit("TOOL_CALL_DELTA", {"toolCallId": call_id, "delta": chunk})
        if attempts:
            raise ConnectionError

    async def write_answer(task):
        for index, attempts in enumerate(build_attempts(task.message.text)):
            retry = Retry(attempts=2, first_delay=0.001)
            await task.run_step(stream_attempt, task, f"c{index}", attempts, retry=retry)
        await emit_result(task, "c0")
        await emit_result(task, "c1")

    async with serve_skill(write_answer, durable=True) as (_, url):
        expected_texts = []
        for seed in map(str, range(20)):
            run = await thread.run_agent(url, seed)
            expected_texts += ["".join(attempts[-1]).replace("%", "") for attempts in build_attempts(seed)]
            assert "".join(run.get_contents("reasoning")) == "".join(expected_texts)
            assert [arguments for *_, arguments in sorted(run.get_tool_calls()[-2:])] == expected_texts[-2:]


async def test_a_reset_keeps_the_reasoning_of_a_concurrent_step(thread):
    responses = [["a", "b"], ["b", "a"]]
    first_has_emitted = asyncio.Event()
    second_has_emitted = asyncio.Event()

    async def write_answer(task):
        async def run_first():
            await emit_thoughts(task, responses.pop(0))
            first_has_emitted.set()
            await second_has_emitted.wait()
            if responses:
                raise ConnectionError

        async def run_second():
            await first_has_emitted.wait()
            await emit_thoughts(task, "xy")
            second_has_emitted.set()

        await asyncio.gather(task.run_step(run_first, retry=NO_BACKOFF), task.run_step(run_second))

    async with serve_skill(write_answer, durable=True) as (_, url):
        assert (await thread.run_agent(url, "hi")).get_contents("reasoning") == ["xy", "ba"]


@pytest.mark.parametrize(
    ("thoughts", "text", "expected_messages"),
    [
        ("ac", "xy", [("reasoning", "ac"), ("assistant", "xy")]),
        ("ac", "x", [("reasoning", "ac"), ("assistant", "x")]),
        ("ac", "z", [("reasoning", "ac"), ("assistant", "z")]),
        ("", "xy", [("assistant", "xy")]),
    ],
)
async def test_replaced_reasoning_still_precedes_the_text_that_is_kept(thread, thoughts, text, expected_messages):
    attempts = [("ab", "x"), (thoughts, text)]

    async def stream_attempt(task):
        attempt_thoughts, attempt_text = attempts.pop(0)
        await emit_thoughts(task, attempt_thoughts)
        await task.write(attempt_text)
        if attempts:
            raise ConnectionError

    async def write_answer(task):
        await task.run_step(stream_attempt, task, retry=NO_BACKOFF)

    async with serve_skill(write_answer, durable=True) as (_, url):
        _, *messages = (await thread.run_agent(url, "hi")).messages
    assert [(message["role"], message["content"]) for message in messages if message["content"]] == expected_messages


async def test_a_long_replacement(thread):
    async def answer(task):
        await task.write("x" * 200_000 + "stale")
        await task.retract_text("stale")

    async with serve_skill(answer) as (_, url):
        assert (await thread.run_agent(url, "hi")).get_contents() == ["x" * 200_000]


async def test_any_sequence_of_output_is_valid_and_ends_with_the_text_of_the_task(thread):
    names = ["THINKING_START", "THINKING_END", "STEP_STARTED", "STEP_FINISHED", "STEP_RESET", "TOOL_RESULT"]
    names += ["TOOL_CALL_START", "TOOL_CALL_DELTA", "TOOL_CALL_END"]

    async def answer(task):
        generator = random.Random(task.message.text)
        for _ in range(60):
            text = generator.choice("abc")
            match generator.randrange(5):
                case 0:
                    await task.write(text)
                case 1:
                    await task.retract_text(text)
                case _:
                    data = dict.fromkeys(["content", "stepName", "toolCallId", "toolName", "delta"], text)
                    await task.emit(generator.choice(names), data)

    async with serve_skill(answer) as (client, url):
        expected = ""
        for seed in range(12):
            run = await thread.run_agent(url, str(seed))
            expected += (await client.get_task_status(url, run.events[0]["metadata"]["taskId"])).text
            assert "".join(run.get_contents()) == expected
            call_ids = [call_id for call_id, *_ in run.get_tool_calls()]
            assert len(set(call_ids)) == len(call_ids)
