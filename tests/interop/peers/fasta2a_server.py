"""An agent on fasta2a. It has no direct replies, and every message starts a new task."""

from contextlib import asynccontextmanager

from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage
from hosting import CONTROL_ROUTES, URL, generate_chunks, require_bearer_token, run_server
from starlette.applications import Starlette
from starlette.routing import Mount


class ScriptedWorker(Worker):
    async def run_task(self, params):
        task_id = params["id"]
        context_id = params["context_id"]
        parts = params["message"]["parts"]

        async def add_artifact(parts, append=False):
            artifact = {"artifact_id": task_id, "parts": parts}
            await self.storage.update_task(task_id, "working", [artifact])
            await self.publish_artifact(task_id, context_id, artifact, append=append, last_chunk=False)

        async def set_state(state, text=None):
            messages = text and [{"role": "agent", "message_id": "m", "parts": [{"text": text}]}]
            await self.storage.update_task(task_id, state, new_messages=messages)

        await self.storage.update_task(task_id, "working")
        await self.publish_status(task_id, context_id, "working")
        match (command := parts[0]["text"]).split()[0]:
            case "ask":
                await add_artifact([{"text": "before "}])
                return await set_state("input-required", "Which?")
            case "fail" | "crash":
                raise RuntimeError("crashed")
            case "echo":
                await add_artifact(parts[1:])
            case "count" | "hold":
                append = False
                async for text in generate_chunks(command, task_id):
                    await add_artifact([{"text": text}], append)
                    append = True
            case _:
                await add_artifact([{"text": f"got {command}"}])
        return await set_state("completed")

    async def cancel_task(self, params):
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return []


storage = InMemoryStorage()
broker = InMemoryBroker()
agent = FastA2A(storage=storage, broker=broker, name="Peer", url=f"{URL}/agent/")
private_agent = FastA2A(storage=storage, broker=broker, name="Peer", url=f"{URL}/private/")
private_agent.task_manager = agent.task_manager


@asynccontextmanager
async def lifespan(_):
    async with agent.task_manager, ScriptedWorker(broker, storage).run():
        yield


mounts = [Mount("/agent", agent), Mount("/private", require_bearer_token(private_agent))]
run_server(Starlette(routes=[*CONTROL_ROUTES, *mounts], lifespan=lifespan))
