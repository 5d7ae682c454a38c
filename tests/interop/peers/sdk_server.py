"""Agents on a2a-sdk 1.4, on JSON-RPC, HTTP+JSON and gRPC."""

import json
import sys

import httpx
import jwt
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import Part
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from a2a.utils.signing import create_agent_card_signer
from grpc_hosting import create_grpc_server, start_grpc_server
from hosting import CONTROL_ROUTES, URL, generate_chunks, require_bearer_token, run_server
from starlette.applications import Starlette
from starlette.routing import Mount


class Executor(AgentExecutor):
    async def execute(self, context, queue):
        command = context.message.parts[0].text
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if command == "reply":
            reply = types.Message(message_id="m", role=types.Role.ROLE_AGENT, parts=[Part(text="directly")])
            return await queue.enqueue_event(reply)
        if context.current_task:
            await task.start_work()
            await task.add_artifact([Part(text=f"got {command}")])
            return await task.complete()
        status = types.TaskStatus(state=types.TaskState.TASK_STATE_SUBMITTED)
        await queue.enqueue_event(
            types.Task(id=task.task_id, context_id=task.context_id, status=status, history=[context.message])
        )
        await task.start_work(task.new_agent_message([Part(text="starting")]))
        match command:
            case "ask":
                await task.add_artifact([Part(text="before ")])
                return await task.requires_input(task.new_agent_message([Part(text="Which?")]))
            case "fail":
                return await task.failed(task.new_agent_message([Part(text="no luck")]))
            case "crash":
                raise RuntimeError("crashed")
            case "echo":
                await task.add_artifact(list(context.message.parts)[1:])
            case _:
                append = False
                async for text in generate_chunks(command, task.task_id):
                    await task.add_artifact([Part(text=text)], "answer", append=append)
                    append = True
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def build_card(path, name, streaming, grpc_address):
    urls = {"JSONRPC": f"{URL}{path}/", "HTTP+JSON": f"{URL}{path}/rest", "GRPC": grpc_address}
    signer = create_agent_card_signer(
        jwt.PyJWK(json.loads(sys.argv[2])), {"alg": "ES256", "kid": "peer", "typ": "JOSE"}
    )
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="bearer"))
    return signer(
        types.AgentCard(
            name=name,
            description="Un agent d'été",
            version="1",
            supported_interfaces=[
                types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
                for binding, url in urls.items()
            ],
            capabilities=types.AgentCapabilities(
                streaming=streaming, push_notifications=True, extended_agent_card=True
            ),
            default_input_modes=["*/*"],
            default_output_modes=["*/*"],
            skills=[types.AgentSkill(id="act", name="Act", description="Acts", tags=["test"])],
            security_schemes={"bearer": bearer},
            security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        )
    )


def create_app(path, streaming=True):
    grpc_server, grpc_address = create_grpc_server(requires_token=path == "/private")
    public_card = build_card(path, "Peer", streaming, grpc_address)
    webhook_store = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Executor(),
        InMemoryTaskStore(),
        public_card,
        push_config_store=webhook_store,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhook_store),
        extended_agent_card=build_card(path, "Extended peer", streaming, grpc_address),
    )
    add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    start_grpc_server(grpc_server)
    rest = Mount("/rest", routes=create_rest_routes(handler))
    return Starlette(routes=[*create_agent_card_routes(public_card), *create_jsonrpc_routes(handler, "/"), rest])


mounts = [
    Mount("/agent", create_app("/agent")),
    Mount("/polled", create_app("/polled", streaming=False)),
    Mount("/private", require_bearer_token(create_app("/private"))),
]
run_server(Starlette(routes=[*CONTROL_ROUTES, *mounts]))
