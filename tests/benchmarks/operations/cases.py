"""The rows. A case's `prepare(target, size)` is not timed. It returns the function to time, which checks its result."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple
from uuid import uuid4

from a2a_async import A2AClient, Event, Part, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from tests.benchmarks.operations.columns import Feature
from tests.benchmarks.operations.inputs import build_bytes, build_chunks, build_order, build_text
from tests.benchmarks.workloads import check_equal, run_concurrently
lazy from tests.integrations.frameworks import FRAMEWORKS, connect_model

CONCURRENCY = 4
SHORT_TEXT = build_text(8)


class Case(NamedTuple):
    """`title` has a field for `size`, which is the larger of the two sizes."""

    title: str
    size: int
    prepare: Callable
    features: Feature = Feature.NONE

    def format_title(self):
        return self.title.format(f"{self.size:,}")


def join_text(events, event_type=TaskArtifactUpdateEvent):
    return "".join(event.text for event in events if isinstance(event, event_type))


def time_function(function, *arguments):
    """Return the `prepare` of a case that needs no setup: `function(*arguments, target, size)`."""

    async def prepare_case(target, size):
        return partial(function, *arguments, target, size)

    return prepare_case


def repeat_operation(operation):
    """Return the `prepare` of a case that calls `operation(target, paused_task)` concurrently."""

    async def prepare_case(target, count):
        task = await target.call_method("run_task", SHORT_TEXT, skill="ask_back")
        return lambda: run_concurrently(CONCURRENCY, count, lambda _: operation(target, task))

    return prepare_case


async def run_tasks(target, count):
    for chunk in build_chunks(count):
        check_equal((await target.run_turn("echo", chunk)).text, chunk)


async def read_answer(skill, target, count):
    check_equal((await target.run_turn(skill, str(count))).text, build_text(count))


async def read_artifacts(target, count):
    """Interfaces differ in the whitespace between artifacts."""
    reply = await target.run_turn("add_artifacts", str(count))
    check_equal("".join(reply.text.split()), "".join(build_text(count).split()))


async def read_events(skill, event_type, target, count):
    events = await target.read_stream("stream_message", str(count), skill=skill)
    check_equal(join_text(events, event_type), build_text(count))


async def echo_text(target, chunk_count):
    check_equal((await target.run_turn("echo", build_text(chunk_count))).text, build_text(chunk_count))


async def echo_part(build_part, target, size):
    part = build_part(size)
    check_equal((await target.call_method("run_task", part, skill="echo")).artifacts[0].parts, [part])


async def call_typed_skill(target, item_count):
    order = build_order(item_count)
    check_equal(json.loads((await target.run_turn("reverse_order", order)).text), {"items": order["items"][::-1]})


async def run_turns(skill, target, count):
    reply = None
    for chunk in build_chunks(count):
        reply = await target.run_turn(skill, chunk, reply)
        check_equal(reply.text, chunk)


async def run_turns_without_history(target, count):
    task_id = None
    for chunk in build_chunks(count):
        task = await target.call_method("run_task", chunk, skill="ask_back", task_id=task_id, history_length=0)
        check_equal(task.status.text, chunk)
        task_id = task.id


async def run_conversation(target, count):
    context_id = str(uuid4())
    chunks = build_chunks(count)
    for chunk, previous_chunk in zip(chunks, chunks[:1] + chunks, strict=False):
        check_equal((await target.run_turn("recall_message", chunk, context_id=context_id)).text, previous_chunk)


async def steer_task(target, count):
    task = await target.call_method("submit_task", str(count), skill="write_messages")
    for chunk in build_chunks(count):
        await target.call_method("submit_task", chunk, task_id=task.id)
    check_equal(join_text(await target.read_stream("stream_task", task)), build_text(count))


async def submit_task(target, _):
    check_equal((await target.call_method("submit_task", SHORT_TEXT)).history[0].text, SHORT_TEXT)


async def get_task(target, task):
    check_equal((await target.call_method("get_task_status", task)).text, SHORT_TEXT)


async def cancel_task(target, _):
    task = await target.call_method("submit_task", SHORT_TEXT, skill="ask_back")
    check_equal((await target.call_method("cancel_task", task)).state, TaskState.CANCELED)


async def configure_webhook(target, task):
    webhook = await target.call_method("add_webhook", task, target.server.webhook)
    check_equal((await target.call_method("get_webhook", task, webhook.id)).url, target.server.webhook.url)
    check_equal(webhook.id in [config.id for config in await target.call_method("list_webhooks", task)], True)
    await target.call_method("delete_webhook", task, webhook.id)


async def receive_webhooks(target, count):
    task = await target.call_method("submit_task", str(count), skill="write_chunks", webhook=target.server.webhook)
    events = []
    while not (events and isinstance(events[-1], TaskStatusUpdateEvent) and events[-1].state.terminal):
        if getattr(event := await target.server.webhook_events.get(), "task_id", None) == task.id:
            events.append(event)
    check_equal(join_text(events), build_text(count))


async def prepare_replay(target, step_count):
    reply = await target.run_turn("replay_steps", str(step_count))

    async def run_case():
        nonlocal reply
        reply = await target.run_turn("replay_steps", "again", reply)
        check_equal(reply.text, build_text(step_count))

    return run_case


async def prepare_long_task(target, chunk_count):
    task = await target.call_method("run_task", str(chunk_count), skill="write_chunks")

    async def run_case():
        check_equal((await target.call_method("get_task_status", task)).text, build_text(chunk_count))

    return run_case


async def prepare_resume(target, chunk_count):
    async with A2AClient(protocol=target.protocol) as client:
        stream = client.stream_message(target.server.url, str(chunk_count), skill="write_chunks")
        await anext(stream)
        token = stream.resume_token
        async for _ in stream:
            pass

    async def run_case():
        events = await target.read_stream("stream_task", stream.task.id, resume_token=token)
        check_equal(join_text(events), build_text(chunk_count))

    return run_case


async def prepare_listing(target, task_count):
    context_id = str(uuid4())
    await run_concurrently(16, task_count, lambda _: target.run_turn("echo", SHORT_TEXT, context_id=context_id))

    async def run_case():
        check_equal(
            len({task.id for task in await target.read_stream("list_tasks", context_id=context_id)}), task_count
        )

    return run_case


async def prepare_files(build_contents, target, size):
    contents = {f"file-{index}.bin": content for index, content in enumerate(build_contents(size))}
    input_directory = Path(mkdtemp(dir=target.server.directory))
    for name, content in contents.items():
        (input_directory / name).write_bytes(content)

    async def run_case():
        output_directory = Path(mkdtemp(dir=target.server.directory))
        await target.copy_files([input_directory / name for name in contents], output_directory)
        check_equal({path.name: path.read_bytes() for path in output_directory.iterdir()} == contents, True)

    return run_case


async def prepare_framework(name, target, token_count):
    """The scripted model runs in this process, so the time includes its server and the framework."""
    _, openai_client = await target.server.stack.enter_async_context(connect_model(build_chunks(token_count)))
    skill_body = FRAMEWORKS[name].build_skill_body(openai_client)

    async def run_case():
        target.server.run_framework = skill_body
        await read_answer("ask_model", target, token_count)

    return run_case


CASES = [
    Case("{} whole tasks", 100, time_function(run_tasks)),
    Case("{} submits", 100, repeat_operation(submit_task), Feature.CLIENT_API),
    Case("{} gets", 100, repeat_operation(get_task), Feature.CLIENT_API),
    Case("{} submits and cancels", 100, repeat_operation(cancel_task), Feature.CLIENT_API),
    Case("List {} tasks", 300, prepare_listing, Feature.LISTING),
    Case("Stream {} chunks", 10_000, time_function(read_answer, "write_chunks")),
    Case("Stream {} artifacts", 2000, time_function(read_artifacts)),
    Case(
        "Stream {} progress reports",
        2000,
        time_function(read_events, "report_progress", TaskStatusUpdateEvent),
        Feature.CLIENT_API,
    ),
    Case("Stream {} custom events", 2000, time_function(read_events, "emit_events", Event), Feature.CLIENT_API),
    Case("Resume {} chunks", 10_000, prepare_resume, Feature.CLIENT_API),
    Case("Get a task of {} chunks", 10_000, prepare_long_task, Feature.CLIENT_API),
    Case("Echo the text of {} chunks", 100_000, time_function(echo_text)),
    Case(
        "Echo an inline file of {} bytes",
        1_000_000,
        time_function(echo_part, lambda size: Part(raw=build_bytes(size))),
        Feature.CLIENT_API,
    ),
    Case(
        "Echo {} JSON records",
        2000,
        time_function(echo_part, lambda size: Part(data=build_order(size))),
        Feature.CLIENT_API,
    ),
    Case("Add, get, list and delete {} webhooks", 30, repeat_operation(configure_webhook), Feature.WEBHOOK_CONFIGS),
    Case("Post {} chunks to a webhook", 200, time_function(receive_webhooks), Feature.WEBHOOK_EVENTS),
    Case("A typed skill, {} records in and out", 2000, time_function(call_typed_skill)),
    Case("{} turns of one task", 100, time_function(run_turns, "ask_back")),
    Case("{} turns with `history_length=0`", 100, time_function(run_turns_without_history), Feature.CLIENT_API),
    Case("{} tasks in one conversation", 100, time_function(run_conversation), Feature.CONTEXTS),
    Case("{} steering messages", 100, time_function(steer_task), Feature.CLIENT_API),
    Case("{} durable steps", 300, time_function(read_answer, "run_steps")),
    Case("{} concurrent steps", 2000, time_function(read_answer, "gather_steps")),
    Case("Stream {} chunks in a step", 10_000, time_function(read_answer, "write_in_step")),
    Case(
        "Retry a step that added {} artifacts",
        1000,
        time_function(read_answer, "replace_artifacts"),
        Feature.CLIENT_API,
    ),
    Case("Replay {} steps", 1000, prepare_replay),
    Case("{} calls of `request_input`", 100, time_function(run_turns, "request_answers")),
    Case("{} calls of `sleep`", 300, time_function(read_answer, "sleep_and_write")),
    Case("{} calls of `delegate`", 30, time_function(read_answer, "delegate_chunks")),
    Case("Forward a child's {} chunks", 5000, time_function(read_answer, "forward_chunks")),
    Case(
        "Upload, copy and download {} MB",
        20,
        partial(prepare_files, lambda size: [build_bytes(size * 10**6)]),
        Feature.FILES,
    ),
    Case(
        "Upload, copy and download {} small files",
        20,
        partial(prepare_files, lambda count: map(build_bytes, range(5000, 5000 + count))),
        Feature.FILES,
    ),
    Case("LangGraph skill, {} tokens", 200, partial(prepare_framework, "langgraph")),
    Case("Pydantic AI skill, {} tokens", 200, partial(prepare_framework, "pydantic_ai")),
    Case("OpenAI Agents skill, {} tokens", 200, partial(prepare_framework, "openai_agents")),
    Case("AgentScope skill, {} tokens", 200, partial(prepare_framework, "agentscope")),
]
