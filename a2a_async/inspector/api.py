"""The JSON API that the page calls. Each handler only translates a request into a call on the workspace."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from a2a_async import jsontext
from a2a_async.errors import A2AError, InvalidParamsError
from a2a_async.inspector import task_list
from a2a_async.inspector.blocks import PartBlock
from a2a_async.inspector.connection import format_hint
from a2a_async.inspector.exchange import Exchange
from a2a_async.inspector.session import TaskSession
from a2a_async.inspector.settings import ConnectionSettings
from a2a_async.inspector.workspace import Workspace
from a2a_async.model import STATES_BY_LABEL, Message, Part, Role

WORKSPACE = web.AppKey("workspace", Workspace)

_POLL_TIMEOUT = 10  # seconds; the page treats a poll as stalled after twice this.
_DELIVERY_TIMEOUT = 5  # seconds; a later failure appears in the transcript instead of the response.
_PAGE_SIZE = 100

routes = web.RouteTableDef()


class _ConnectRequest(msgspec.Struct, rename="camel"):
    settings: ConnectionSettings
    keep_credentials: bool = False


class _SendRequest(msgspec.Struct, rename="camel"):
    message_id: str
    conversation_id: str
    session_id: str | None = None
    skill: str | None = None
    text: str = ""
    data: Any = msgspec.UNSET
    attachment_ids: list[str] = msgspec.field(default_factory=list)


@web.middleware
async def convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Respond to an expected error with its message as plain text."""
    try:
        return await handler(request)
    except A2AError as error:
        raise web.HTTPUnprocessableEntity(text=error.format_message(format_hint)) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except LookupError as error:
        raise web.HTTPNotFound(text=str(error)) from None


@routes.get("/api/changes")
async def _poll_changes(request: web.Request) -> web.Response:
    since = _get_integer(request, "since")
    return _encode_response(await request.app[WORKSPACE].feed.collect_changes(since, _POLL_TIMEOUT))


@routes.post("/api/connection")
async def _connect_agent(request: web.Request) -> web.Response:
    params = msgspec.json.decode(await request.read(), type=_ConnectRequest)
    workspace = request.app[WORKSPACE]
    await workspace.connect_agent(params.settings, keep_credentials=params.keep_credentials)
    return _encode_response({"error": workspace.connection.error})


@routes.post("/api/attachments")
async def _add_attachment(request: web.Request) -> web.Response:
    part = Part(raw=await request.read(), filename=request.query["filename"], media_type=request.content_type)
    workspace = request.app[WORKSPACE]
    return _encode_response({"id": workspace.add_attachment(await workspace.connection.prepare_attachment(part))})


@routes.post("/api/messages")
async def _send_message(request: web.Request) -> web.Response:
    params = msgspec.json.decode(await request.read(), type=_SendRequest)
    workspace = request.app[WORKSPACE]
    parts = [Part(params.text)] if params.text else []
    parts += [] if params.data is msgspec.UNSET else [Part(data=params.data)]
    parts += map(workspace.get_attachment, params.attachment_ids)
    metadata = {"skill": params.skill} if params.skill else None
    message = Message(parts, role=Role.USER, message_id=params.message_id, metadata=metadata)
    session, delivery = workspace.send_message(message, params.conversation_id, params.session_id)
    error = None
    with suppress(TimeoutError):
        error = await asyncio.wait_for(asyncio.shield(delivery), _DELIVERY_TIMEOUT)
    return _encode_response({"sessionId": session.id, "error": error})


@routes.get("/api/tasks")
async def _list_tasks(request: web.Request) -> web.Response:
    state = STATES_BY_LABEL.get(request.query.get("state", ""))
    context_id = request.query.get("contextId") or None
    return _encode_response(await task_list.list_tasks(request.app[WORKSPACE], state, context_id))


@routes.post("/api/sessions")
async def _open_task(request: web.Request) -> web.Response:
    session = await request.app[WORKSPACE].open_task(request.query["taskId"])
    return _encode_response({"sessionId": session.id, "conversationId": session.conversation_id})


@routes.post("/api/sessions/{session}/cancel")
async def _cancel_task(request: web.Request) -> web.Response:
    await _get_session(request).cancel_task()
    return _encode_response(None)


@routes.post("/api/sessions/{session}/disconnect")
async def _disconnect_stream(request: web.Request) -> web.Response:
    session = _get_session(request)
    if not session.task_id or session.state.inactive:
        raise InvalidParamsError("Only the stream of a running task can be cut")
    session.disconnect_stream()
    return _encode_response(None)


@routes.get("/api/sessions/{session}/events")
async def _list_events(request: web.Request) -> web.Response:
    return _encode_response(_get_session(request).timeline.list_entries(_get_integer(request, "offset"), _PAGE_SIZE))


@routes.get(r"/api/sessions/{session}/events/{index:\d+}")
async def _get_event(request: web.Request) -> web.Response:
    return _encode_response(_get_session(request).timeline.format_entry(int(request.match_info["index"])))


@routes.get("/api/sessions/{session}/exchanges")
async def _list_exchanges(request: web.Request) -> web.Response:
    exchanges = _get_session(request).traffic.exchanges.values()
    return _encode_response([exchange.to_summary_json() for exchange in exchanges])


@routes.get(r"/api/sessions/{session}/exchanges/{index:\d+}")
async def _get_exchange(request: web.Request) -> web.Response:
    return _encode_response(_find_exchange(request).to_detail_json(_get_integer(request, "offset"), _PAGE_SIZE))


@routes.get(r"/api/sessions/{session}/exchanges/{index:\d+}/command")
async def _format_command(request: web.Request) -> web.Response:
    return _encode_response(_find_exchange(request).format_command())


@routes.get("/api/sessions/{session}/steps")
async def _get_steps(request: web.Request) -> web.Response:
    server = request.app[WORKSPACE].local_server
    if server is None:
        raise LookupError("Steps are private to the agent, so they need `a2a-async serve --inspect`")
    return _encode_response(await server.get_steps(_get_session(request).task_id))


@routes.get(r"/api/sessions/{session}/files/{index:\d+}")
async def _download_file(request: web.Request) -> web.Response:
    block = _get_session(request).transcript.blocks[int(request.match_info["index"])]
    if not isinstance(block, PartBlock) or not block.parts:
        raise LookupError("The agent has replaced this file")
    if block.parts[0].url:
        return web.Response(body=await request.app[WORKSPACE].connection.download_file(block.parts[0]))
    return web.Response(body=b"".join(part.raw or b"" for part in block.parts))


@routes.get("/api/images")
async def _download_image(request: web.Request) -> web.Response:
    return web.Response(body=await request.app[WORKSPACE].connection.download_file(Part(url=request.query["url"])))


def _get_session(request: web.Request) -> TaskSession:
    return request.app[WORKSPACE].get_session(request.match_info["session"])


def _find_exchange(request: web.Request) -> Exchange:
    return _get_session(request).traffic.get_exchange(int(request.match_info["index"]))


def _get_integer(request: web.Request, name: str) -> int:
    return max(int(request.query.get(name, 0)), 0)


def _encode_response(value: object) -> web.Response:
    return web.Response(body=jsontext.encode(value), content_type="application/json")
