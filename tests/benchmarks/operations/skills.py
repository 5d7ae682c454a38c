"""The agent that every case calls. A skill whose message is a number takes it as the size of its work."""

import asyncio

from a2a_async import Agent, InputRequired, Retry
from tests.benchmarks.operations.inputs import Order, build_chunks

agent = Agent("Wide")


def get_chunks(task):
    return build_chunks(int(task.message.text))


async def return_value(value):
    return value


@agent.skill
async def echo(task):
    return task.message.parts


@agent.skill
async def ask_back(task):
    return InputRequired(task.message.text)


@agent.skill
async def write_chunks(task):
    for chunk in get_chunks(task):
        await task.write(chunk)


@agent.skill
async def add_artifacts(task):
    for chunk in get_chunks(task):
        await task.add_artifact(chunk)


@agent.skill
async def report_progress(task):
    for chunk in get_chunks(task):
        await task.progress(chunk)


@agent.skill
async def emit_events(task):
    for chunk in get_chunks(task):
        await task.emit("NOTE", chunk)


@agent.skill
async def reverse_order(task, order: Order) -> Order:
    return Order(order.items[::-1])


@agent.skill(durable=True)
async def write_in_step(task):
    await task.run_step(write_chunks, task)


@agent.skill(durable=True)
async def replace_artifacts(task):
    """Retry a step whose first attempt added other artifacts."""
    prefixes = ["", "draft "]

    async def run_attempt():
        prefix = prefixes.pop()
        for index, chunk in enumerate(get_chunks(task)):
            await task.add_artifact(prefix + chunk, name=str(index))
        if prefix:
            raise ConnectionError

    await task.run_step(run_attempt, retry=Retry(attempts=1, first_delay=0.001))


@agent.skill(durable=True)
async def run_steps(task):
    for chunk in get_chunks(task):
        await task.write(await task.run_step(return_value, chunk))


@agent.skill(durable=True)
async def gather_steps(task):
    return "".join(await asyncio.gather(*(task.run_step(return_value, chunk) for chunk in get_chunks(task))))


@agent.skill(durable=True)
async def replay_steps(task):
    text = "".join([await task.run_step(return_value, chunk) for chunk in get_chunks(task)])
    while True:
        await task.request_input(text)


@agent.skill(durable=True)
async def request_answers(task):
    message = task.message
    while True:
        message = await task.request_input(message.text)


@agent.skill(durable=True)
async def sleep_and_write(task):
    for chunk in get_chunks(task):
        await task.sleep(0)
        await task.write(chunk)


@agent.skill(durable=True)
async def delegate_chunks(task):
    return "".join([(await task.delegate(task.deps.url, chunk, skill="echo")).text for chunk in get_chunks(task)])


@agent.skill(durable=True)
async def forward_chunks(task):
    await task.delegate(task.deps.url, task.message.text, skill="write_chunks", forward_output=True)


@agent.skill
async def recall_message(task):
    """Answer with the conversation's previous user message, or else with this one."""
    async with task.open_conversation() as conversation:
        conversation.saved["last_task"] = task.id
        return (conversation.messages[-2] if conversation.messages else task.message).text


@agent.skill(durable=True, steerable=True)
async def write_messages(task):
    for _ in get_chunks(task):
        await task.write((await task.wait_for_message()).text)


@agent.skill
async def copy_files(task):
    for part in task.message.parts:
        await task.add_file(task.read_file(part), filename=part.filename)


@agent.skill(durable=True)
async def ask_model(task):
    return await task.deps.run_framework(task)
