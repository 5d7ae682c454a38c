"""A handler that writes the same JSON, with no task, store or checks.

A stream has one write for each event. A subscriber gets all chunks in one write, when the last has been produced.
"""

import asyncio

from aiohttp import web
from msgspec.json import decode, encode

from tests.benchmarks.servers.script import dispatch_message, generate_chunks

TASK_IDS = {"taskId": "0" * 32, "contextId": "1" * 32}

submitted_scripts = {}  # by task id


def build_status(state):
    return {"state": f"TASK_STATE_{state}", "timestamp": "2026-01-01T00:00:00.000000Z"}


def build_artifact(text):
    return {"parts": [{"text": text}], "artifactId": "artifact-3"}


def build_updates(chunks):
    for chunk in chunks:
        yield {"artifactUpdate": {**TASK_IDS, "artifact": build_artifact(chunk), "append": True}}
    yield {"statusUpdate": {**TASK_IDS, "status": build_status("COMPLETED")}}


async def encode_updates(script):
    return list(map(encode, build_updates([chunk async for chunk in generate_chunks(script)])))


async def start_response(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def handle_subscription(request, rpc_request):
    task_id = rpc_request["params"]["id"]
    prefix = b'data: {"jsonrpc":"2.0","id":%b,"result":' % encode(rpc_request["id"])
    response = await start_response(request)
    await response.write(b"%b%b}\n\n" % (prefix, encode({"task": {"id": task_id, "status": build_status("WORKING")}})))
    await response.write(b"%b%b}\n\n" % (prefix, (b"}\n\n" + prefix).join(await submitted_scripts[task_id])))
    return response


async def handle_request(request):
    rpc_request = decode(await request.read())
    if rpc_request["method"] == "SubscribeToTask":
        return await handle_subscription(request, rpc_request)
    message = rpc_request["params"]["message"]
    text = message["parts"][0]["text"]
    task = {"id": TASK_IDS["taskId"], "contextId": TASK_IDS["contextId"], "history": [message | TASK_IDS]}

    def encode_reply(**result):
        return encode({"jsonrpc": "2.0", "id": rpc_request["id"], "result": result})

    if not dispatch_message(text):
        task |= {"status": build_status("COMPLETED"), "artifacts": [build_artifact(text)]}
        return web.Response(body=encode_reply(task=task), content_type="application/json")
    first_reply = encode_reply(task=task | {"status": build_status("SUBMITTED")})
    if rpc_request["method"] == "SendMessage":
        submitted_scripts[task["id"]] = asyncio.create_task(encode_updates(text))
        return web.Response(body=first_reply, content_type="application/json")
    response = await start_response(request)
    await response.write(b"data: %b\n\n" % first_reply)
    async for chunk in generate_chunks(text):
        update = {**TASK_IDS, "artifact": build_artifact(chunk), "append": True}
        await response.write(b"data: %b\n\n" % encode_reply(artifactUpdate=update))
    await response.write(b"data: %b\n\n" % encode_reply(statusUpdate={**TASK_IDS, "status": build_status("COMPLETED")}))
    return response


def create_app():
    app = web.Application()
    app.router.add_post("/", handle_request)
    return app
