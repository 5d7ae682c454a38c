"""The clients of a2a-sdk 0.3 and fasta2a, driven by lines of JSON.

A line is `[library, url, method, params, settings]`. The reply is one line for each value that the client
returns or yields, serialized from its own types, and then `null`.
"""

import asyncio
import inspect
import json
import sys
from functools import partial

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from fasta2a.client import A2AClient

PARAMETER_TYPES = {
    "send_message": types.Message,
    "get_task": types.TaskQueryParams,
    "cancel_task": types.TaskIdParams,
    "resubscribe": types.TaskIdParams,
    "set_task_callback": types.TaskPushNotificationConfig,
    "get_task_callback": types.GetTaskPushNotificationConfigParams,
}


def create_channel(session, address):
    """Return a channel that sends the `Authorization` header of `session`."""
    metadata = (("authorization", session.headers.get("Authorization", "")),)
    credentials = grpc.composite_channel_credentials(
        grpc.local_channel_credentials(), grpc.metadata_call_credentials(lambda _, callback: callback(metadata, None))
    )
    return grpc.aio.secure_channel(address, credentials)


async def call_sdk(session, url, method, params, settings):
    card = await A2ACardResolver(session, url).get_agent_card()
    config = ClientConfig(httpx_client=session, grpc_channel_factory=partial(create_channel, session), **settings)
    client = ClientFactory(config).create(card)
    return getattr(client, method)(*([PARAMETER_TYPES[method].model_validate(params)] if params else []))


async def call_fasta2a(session, url, method, params, settings):
    return getattr(A2AClient(url, session), method)(params)


def print_json(value):
    print(json.dumps(value, default=lambda model: model.model_dump(mode="json", exclude_none=True)), flush=True)


async def handle_command(library, url, method, params, settings):
    async with httpx.AsyncClient(headers=settings.pop("headers", None), trust_env=False) as session:
        try:
            result = await {"sdk": call_sdk, "fasta2a": call_fasta2a}[library](session, url, method, params, settings)
            if inspect.isawaitable(result):
                print_json(await result)
            else:
                async for item in result:
                    print_json(item)
        except A2AClientError as error:
            print_json({"raised": getattr(error, "status_code", None) or error.error.code})
        except grpc.aio.AioRpcError as error:
            print_json({"raised": error.code().name})
        except Exception as error:
            print_json({"raised": repr(error)})


for line in sys.stdin:
    asyncio.run(handle_command(*json.loads(line)))
    print_json(None)
