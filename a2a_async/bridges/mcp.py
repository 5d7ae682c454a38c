"""An MCP server that offers the skills of A2A agents as tools."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from time import monotonic
from typing import Any, Unpack

from a2a_async.bridges.mcp_translation import (
    ANSWER_TOOL,
    SkillTool,
    build_answer,
    build_elicitation,
    build_error_result,
    build_result,
    build_tools,
    derive_question_key,
    format_question,
)
from a2a_async.client.client import A2AClient
from a2a_async.client.options import CallOptions, SendOptions
from a2a_async.client.streaming.stream import TaskStream
from a2a_async.errors import A2AError, InvalidParamsError, TaskFailedError, require_extra
from a2a_async.model import Part, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent

with require_extra("mcp"):
    import anyio
    from mcp import MCPError, types
    from mcp.server import Server, ServerRequestContext
    from mcp.server.stdio import stdio_server
    from mcp.types.version import MODERN_PROTOCOL_VERSIONS

type RequestContext = ServerRequestContext[Any]
type ToolResult = types.CallToolResult | types.InputRequiredResult

_CANCEL_TIMEOUT = 5  # seconds
_OUTPUT_PROGRESS_INTERVAL = 1  # seconds between notifications that only report output
_MIN_PROGRESS_STEP = 0.001
_FORM_CAPABILITY = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)


async def create_mcp_server(client: A2AClient, urls: Sequence[str], **options: Unpack[CallOptions]) -> Server[Any]:
    """Fetch the agents' cards, and return an MCP server with one tool per skill.

    Args:
        client: Calls the agents. It must stay open while the server runs.
        urls: The agents' URLs.
        **options: Apply to each turn of a task, so `timeout` limits the whole turn.

    Raises:
        A2AError: If a card cannot be fetched.
    """
    tools = build_tools({url: await client.discover(url) for url in urls})
    definitions = [*(tool.definition for tool in tools.values()), ANSWER_TOOL]

    async def list_tools(_context: RequestContext, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=definitions)

    async def call_tool(context: RequestContext, params: types.CallToolRequestParams) -> ToolResult:
        tool_name = (params.arguments or {}).get("tool") if params.name == ANSWER_TOOL.name else params.name
        if str(tool_name) not in tools:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool {tool_name!r:.100}; there are {', '.join(tools)}")
        return await _ToolCall(client, options, tools[str(tool_name)], context).run(params)

    return Server("a2a-async", version=version("a2a-async"), on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any]) -> None:
    """Run `server` on standard input and output until the input ends."""
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


class _ToolCall:
    """One `tools/call` request. The bridge keeps no state between requests: the request state is the task id."""

    def __init__(self, client: A2AClient, options: CallOptions, tool: SkillTool, context: RequestContext) -> None:
        self._client = client
        self._options = options
        self._tool = tool
        self._context = context
        self._progress = _ProgressReporter(context)
        self._task_id: str | None = None
        self._stream: TaskStream | None = None

    async def run(self, params: types.CallToolRequestParams) -> ToolResult:
        try:
            return await self._resolve_questions(await self._start_task(params))
        except A2AError as error:
            if self._task_id and isinstance(error, InvalidParamsError):  # The question is still open.
                return build_error_result(f"{error}\n{self._format_answer_instruction()}")
            return build_error_result(str(error), self._stream.task if self._stream else None)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True), suppress(A2AError):
                await self._cancel_task()
            raise
        finally:
            if self._stream:
                await self._stream.aclose()

    async def _start_task(self, params: types.CallToolRequestParams) -> Task:
        arguments = params.arguments or {}
        if params.request_state:
            self._task_id = params.request_state
            return await self._apply_responses(self._task_id, params.input_responses or {})
        if params.name != ANSWER_TOOL.name:
            return await self._run_turn(self._tool.build_content(arguments))
        match arguments:
            case {"task_id": str(task_id), "answer": answer} if task_id:
                self._task_id = task_id
                return await self._run_turn(Part(answer) if isinstance(answer, str) else Part(data=answer))
        raise InvalidParamsError("The arguments `task_id` and `answer` are required")

    async def _resolve_questions(self, task: Task) -> ToolResult:
        session = self._context.session
        while task.state is TaskState.INPUT_REQUIRED and session.check_client_capability(_FORM_CAPABILITY):
            form = build_elicitation(task)
            question_key = derive_question_key(task)
            if self._context.protocol_version in MODERN_PROTOCOL_VERSIONS:  # The client repeats the call.
                requests: types.InputRequests = {question_key: types.ElicitRequest(params=form)}
                return types.InputRequiredResult(input_requests=requests, request_state=task.id)
            response = await session.elicit_form(form.message, form.requested_schema, self._context.request_id)
            task = await self._apply_responses(task.id, {question_key: response})
        return self._build_final_result(task)

    async def _apply_responses(self, task_id: str, responses: Mapping[str, object]) -> Task:
        """Apply the response to the task's current question. The task may have continued while a form was open."""
        task = await self._client.get_task_status(self._tool.url, task_id, **self._options)
        if not task.state.inactive:
            task = await self._follow_stream(self._client.stream_task(self._tool.url, task_id, **self._options))
        response = responses.get(derive_question_key(task)) if task.state.paused else None
        if not isinstance(response, types.ElicitResult):
            return task
        if response.action == "accept":
            return await self._run_turn(build_answer(task, response.content or {}))
        await self._client.cancel_task(self._tool.url, task.id, **self._options)
        raise A2AError("The user did not answer the agent's question, so the task was canceled")

    async def _run_turn(self, content: Part) -> Task:
        target = SendOptions(task_id=self._task_id) if self._task_id else SendOptions(skill=self._tool.skill_id)
        options: SendOptions = {**target, **self._options}
        return await self._follow_stream(self._client.stream_message(self._tool.url, content, **options))

    async def _follow_stream(self, stream: TaskStream) -> Task:
        self._stream = stream
        # Leaving an `async for` would release the connection, on which `_cancel_task` may need the first event.
        while (event := await anext(self._stream, None)) is not None:
            await self._progress.report_event(event)
        self._task_id = self._stream.task.id
        return self._stream.task

    async def _cancel_task(self) -> None:
        if self._stream and not self._task_id:
            if not self._stream.task.id:
                await anext(self._stream, None)
            self._task_id = self._stream.task.id
        if self._task_id:
            await self._client.cancel_task(self._tool.url, self._task_id, **self._options)

    def _build_final_result(self, task: Task) -> types.CallToolResult:
        if task.state is TaskState.COMPLETED:
            return build_result(task)
        if not task.state.paused:
            return build_error_result(str(TaskFailedError(task)), task)
        requirement = "input" if task.state is TaskState.INPUT_REQUIRED else "authorization"
        question = f"The task is waiting for {requirement}: {format_question(task)}"
        return build_error_result(f"{question}\n{self._format_answer_instruction()}", task)

    def _format_answer_instruction(self) -> str:
        tool_name = self._tool.definition.name
        return f'To continue, call {ANSWER_TOOL.name} with tool "{tool_name}" and task_id "{self._task_id}".'


class _ProgressReporter:
    """Sends progress notifications. MCP requires their value to increase, which A2A does not."""

    def __init__(self, context: RequestContext) -> None:
        self._session = context.session
        self._value = 0.0
        self._total: float | None = None
        self._next_output_report_time = monotonic() + _OUTPUT_PROGRESS_INTERVAL

    async def report_event(self, event: object) -> None:
        if isinstance(event, TaskStatusUpdateEvent) and not event.state.inactive:
            await self._send_notification(event.text or event.state.label, event.progress)
        elif isinstance(event, TaskArtifactUpdateEvent) and monotonic() >= self._next_output_report_time:
            await self._send_notification("receiving output", None)

    async def _send_notification(self, message: str, percent: float | None) -> None:
        self._value = max(self._value + _MIN_PROGRESS_STEP, percent or 0)
        if percent is not None or self._total:
            self._total = max(100, self._value)
        self._next_output_report_time = monotonic() + _OUTPUT_PROGRESS_INTERVAL
        await self._session.report_progress(self._value, self._total, message)
