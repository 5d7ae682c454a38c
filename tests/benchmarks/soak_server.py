"""One replica of the soak test, whose skills use every feature. Its arguments are those of `run_replica`."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass

import pydantic_ai
import uvicorn
from aiohttp import web
from pydantic_ai.messages import ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from a2a_async import A2AClient, A2AServer, Agent, BearerAuth, Identity, Limits, Retry
from a2a_async.cli.serving.runner import get_loop_factory
from a2a_async.integrations.pydantic_ai import run_agent

TOKEN = "soak-token"
RETRY = Retry(patience=120, max_delay=1)
WORD_COUNT = 15
WORD_INTERVAL = 0.2  # seconds

agent = Agent("Soak")


@dataclass
class Job:
    number: int
    delegate_url: str


@dataclass
class Confirmation:
    number: int


@dataclass
class Review:
    process_id: int
    answer: int
    count: int


def build_words(label):
    return [f"{label}.{index}é " for index in range(WORD_COUNT)]


def build_draft_words(number, process_id):
    """The first words are the same in every process."""
    return build_words(number)[:3] + build_words(f"{number}@{process_id}")[3:]


def build_model_words(prompt, previous_prompt):
    """The words name `previous_prompt`, so they show a prompt that the model's memory has lost or has twice."""
    return build_words(f"{previous_prompt}>{prompt}")


async def generate_slowly(words):
    for word in words:
        yield word
        await asyncio.sleep(WORD_INTERVAL)


async def stream_model_response(messages, _):
    """Call the tool, and then answer with its result."""
    last_part = messages[-1].parts[-1]
    if isinstance(last_part, ToolReturnPart):
        async for word in generate_slowly(last_part.content):
            yield word
    else:
        prompts = [part.content for message in messages for part in message.parts if isinstance(part, UserPromptPart)]
        arguments = {"prompt": prompts[-1], "previous_prompt": prompts[-2] if len(prompts) > 1 else None}
        yield {0: DeltaToolCall(build_model_words.__name__, json.dumps(arguments), tool_call_id=f"call-{prompts[-1]}")}


model_agent = pydantic_ai.Agent(FunctionModel(stream_function=stream_model_response), tools=[build_model_words])


async def write_words(task, job):
    async for word in generate_slowly(build_words(job.number)):
        await task.write(word)


async def increment_count(task):
    """Return the number of tasks in the conversation that have called this function."""
    async with task.open_conversation() as conversation:
        count = conversation.saved.get("count", 0) + 1
        conversation.saved["count"] = count
    return count


@agent.skill(durable=True, steerable=True, scopes=["jobs"])
async def run_job(task, job: Job):
    await task.run_step(write_words, task, job)
    await task.delegate(
        job.delegate_url,
        str(job.number),
        skill="ask_model",
        context_id=f"{task.context_id}-model",
        forward_output=True,
        client=task.deps,
    )
    steering_message = await task.wait_for_message()
    await task.sleep(1.5)
    answer = await task.request_input("Confirm?", schema=Job)
    await task.add_file(task.read_file(steering_message.parts[1]), filename="copy.txt")
    return {"steered": steering_message.text, "answer": answer.number, "count": await increment_count(task)}


@agent.skill(durable=True)
async def ask_model(task):
    return await run_agent(task, model_agent)


async def write_draft(task, number):
    """Like a model, it gives other output when it runs again in another process. Returns the id of its process."""
    words = build_draft_words(number, os.getpid())
    async for word in generate_slowly(words):
        await task.emit("THINKING_START", {"content": word})
    await task.emit("THINKING_END")
    async for word in generate_slowly(words):
        await task.write(word)
    return os.getpid()


@agent.skill(durable=True)
async def review_draft(task) -> Review:
    """The skill for front ends, which can neither steer nor upload."""
    await run_agent(task, model_agent)
    process_id = await task.run_step(write_draft, task, task.message.text)
    answer = await task.request_input(f"Confirm {task.message.text}?", schema=Confirmation)
    await task.run_step(write_words, task, answer)
    return Review(process_id, answer.number, await increment_count(task))


def run_replica(front_end, http_port, grpc_port, store_url, files_url, public_url):
    server = A2AServer(
        agent,
        store=store_url,
        files=files_url,
        public_url=public_url,
        encryption_keys=["soak-" + "k3Jx9" * 8],
        auth=BearerAuth({TOKEN: Identity("soak", {"scope": "jobs"})}),
        grpc_address=f"127.0.0.1:{grpc_port}",
        ag_ui=True,
        webhooks=True,
        webhook_networks=["127.0.0.1/32"],
        deps=A2AClient(auth_token=TOKEN, retry=RETRY, reconnect=RETRY),
        limits=Limits(lease=4, shutdown_grace=2, max_recoveries=20, max_conversation_size=50_000),
    )
    if front_end == "asgi":
        uvicorn.run(server.create_asgi_app(), host="127.0.0.1", port=int(http_port), log_level="warning")
    else:
        app = server.mount(web.Application())
        web.run_app(app, host="127.0.0.1", port=int(http_port), loop=get_loop_factory()(), print=None, access_log=None)


if __name__ == "__main__":
    run_replica(*sys.argv[1:])
