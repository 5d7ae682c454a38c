"""Agents on a2a-sdk 0.3, on JSON-RPC, HTTP+JSON and gRPC."""

import httpx
from a2a import types
from a2a.grpc.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.apps.rest.rest_adapter import RESTAdapter
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.utils import new_agent_text_message, new_task
from grpc_hosting import create_grpc_server, start_grpc_server
from hosting import CONTROL_ROUTES, URL, generate_chunks, require_bearer_token, run_server
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.routing import Mount, Route

EventSourceResponse.DEFAULT_PING_INTERVAL = 0.1


def build_text_parts(content):
    return [types.Part(types.TextPart(text=content))]


class Executor(AgentExecutor):
    async def execute(self, context, queue):
        command = context.message.parts[0].root.text
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if command == "reply":
            return await queue.enqueue_event(new_agent_text_message("directly"))
        if context.current_task:
            await task.start_work()
            await task.add_artifact(build_text_parts(f"got {command}"))
            return await task.complete()
        await queue.enqueue_event(new_task(context.message))
        await task.start_work(task.new_agent_message(build_text_parts("starting")))
        match command:
            case "ask":
                await task.add_artifact(build_text_parts("before "))
                return await task.requires_input(task.new_agent_message(build_text_parts("Which?")), final=True)
            case "fail":
                return await task.failed(task.new_agent_message(build_text_parts("no luck")))
            case "crash":
                raise RuntimeError("crashed")
            case "echo":
                await task.add_artifact(context.message.parts[1:])
            case _:
                append = False
                async for chunk in generate_chunks(command, task.task_id):
                    await task.add_artifact(build_text_parts(chunk), "answer", append=append)
                    append = True
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def create_app(path, streaming=True):
    grpc_server, grpc_address = create_grpc_server(requires_token=path == "/private")
    card = types.AgentCard(
        name="Peer",
        description="Un agent d'été",
        version="1",
        url=f"{URL}{path}/",
        additional_interfaces=[
            types.AgentInterface(url=f"{URL}{path}/rest", transport="HTTP+JSON"),
            types.AgentInterface(url=grpc_address, transport="GRPC"),
        ],
        capabilities=types.AgentCapabilities(streaming=streaming, push_notifications=True),
        supports_authenticated_extended_card=True,
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[types.AgentSkill(id="act", name="Act", description="Acts", tags=["test"])],
        security_schemes={"bearer": types.HTTPAuthSecurityScheme(scheme="bearer")},
        security=[{"bearer": []}],
    )
    webhook_store = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Executor(),
        InMemoryTaskStore(),
        push_config_store=webhook_store,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhook_store),
    )
    extended_card = card.model_copy(update={"name": "Extended peer"})
    add_A2AServiceServicer_to_server(GrpcHandler(extended_card, handler), grpc_server)
    start_grpc_server(grpc_server)
    rest_routes = RESTAdapter(card, handler, extended_card).routes().items()
    rest = Mount("/rest", routes=[Route(path, call, methods=[method]) for (path, method), call in rest_routes])
    return A2AStarletteApplication(card, handler, extended_card).build(routes=[rest])


mounts = [
    Mount("/agent", create_app("/agent")),
    Mount("/polled", create_app("/polled", streaming=False)),
    Mount("/private", require_bearer_token(create_app("/private"))),
]
run_server(Starlette(routes=[*CONTROL_ROUTES, *mounts]))
