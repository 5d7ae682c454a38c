"""The official Python SDK, with its memory store."""

import logging

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part
from starlette.applications import Starlette

from tests.benchmarks.servers.script import dispatch_message, generate_chunks


class ScriptExecutor(AgentExecutor):
    async def execute(self, context, queue):
        text = context.get_user_input()
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await queue.enqueue_event(new_task_from_user_message(context.message))
        await task.start_work()
        if dispatch_message(text):
            append = False
            async for chunk in generate_chunks(text):
                await task.add_artifact([Part(text=chunk)], "answer", append=append)
                append = True
        else:
            await task.add_artifact([Part(text=text)], "answer")
        await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def create_request_handler(task_store=None):
    logging.disable(logging.WARNING)  # a2a-sdk warns about the incomplete card, which no benchmark fetches.
    card = AgentCard(name="Bench", capabilities=AgentCapabilities(streaming=True))
    return DefaultRequestHandler(ScriptExecutor(), task_store or InMemoryTaskStore(), card)


def create_app(task_store=None):
    return Starlette(routes=create_jsonrpc_routes(create_request_handler(task_store), "/"))
