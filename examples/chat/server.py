"""A chat page on an A2A agent. It needs no build step and no API key.

    python examples/chat/server.py [--port 8000] [MARKDOWN_FILE ...]

Ask about this project's documents, or the files that you name. Reload the page in the middle of an answer.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from assistant import PLAN, ApprovalRequested, Assistant, PlanCreated, StepChanged, Thought, Token, ToolCall, ToolResult

from a2a_async import A2AServer, Agent, Event, EventAdapter, InputRequired, Message, Part, TaskContext, relay

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent
APPROVAL_QUESTION = "Save this answer as a note?"

# The adapter maps the assistant's own events to the application events that the page handles.
adapter = EventAdapter()
adapter.map(Token)(lambda token: Event("TEXT_DELTA", {"text": token.text}))
adapter.map(Thought)(lambda thought: Event("THINKING_START", {"content": thought.text}))


@adapter.map(ToolCall)
def map_tool_call(call: ToolCall) -> Iterator[Event]:
    yield Event("TOOL_CALL_START", {"toolCallId": call.id, "toolName": call.name})
    yield Event("TOOL_CALL_DELTA", {"toolCallId": call.id, "delta": format_arguments(call)})
    yield Event("TOOL_CALL_END", {"toolCallId": call.id})


@adapter.map(ToolResult)
def map_tool_result(result: ToolResult) -> Event:
    is_error = result.state != "success"
    return Event("TOOL_RESULT", {"toolCallId": result.id, "isError": is_error, "state": result.state})


@adapter.map(ApprovalRequested)
def map_approval_request(request: ApprovalRequested) -> Event:
    call = {"id": request.call.id, "name": request.call.name, "input": format_arguments(request.call)}
    return Event("HITL_CONFIRM", {"hint": APPROVAL_QUESTION, "toolCalls": [call]})


@adapter.listen(PlanCreated)
def map_plan(plan: PlanCreated) -> Event:
    states = ["completed"] * plan.completed_step_count + ["pending"] * (len(PLAN) - plan.completed_step_count)
    return Event("PLAN_UPDATE", {"tasks": [build_plan_item(*entry) for entry in enumerate(states)]})


@adapter.listen(StepChanged)
def map_step(step: StepChanged) -> Event:
    return Event("TASK_UPDATE", build_plan_item(step.index, step.state))


def format_arguments(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


def build_plan_item(index: int, state: str) -> dict[str, str]:
    return {"id": str(index), "subject": PLAN[index], "state": state}


def parse_approval(answer: Message) -> bool | None:
    """Read the page's answer, or a yes or no from any other client."""
    match answer.data:
        case {"approved": {"save": bool(approved)}}:
            return approved
    return {"yes": True, "no": False}.get(answer.text.strip().lower())


def create_agent(assistant: Assistant) -> Agent:
    agent = Agent("Docs assistant", "Answers from a set of Markdown files")

    @agent.skill
    async def answer_question(task: TaskContext) -> InputRequired | None:
        """Quote the passages that best match a question, and offer to save them."""
        note_name = f"note-{task.id[:8]}.md"
        if not task.saved:
            events = assistant.answer_question(task.message.text, note_name)
        elif (approved := parse_approval(task.message)) is not None:
            events = assistant.save_note(task.artifacts[0].text, note_name, approved)
        else:
            return InputRequired(
                [Part(f"{APPROVAL_QUESTION} Answer yes or no."), Part(data=task.saved["approval_request"])]
            )

        async def report_progress():
            async for event in events:
                task.saved["approval_request"] = (
                    map_approval_request(event).data if isinstance(event, ApprovalRequested) else None
                )
                if isinstance(event, StepChanged):
                    step_count = event.index + (0.4 if event.state == "in_progress" else 1)
                    await task.progress(PLAN[event.index], round(100 * step_count / len(PLAN)))
                yield event

        await relay(report_progress(), task, adapter)
        return InputRequired(APPROVAL_QUESTION) if task.saved["approval_request"] else None

    return agent


async def serve_page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(EXAMPLE_DIRECTORY / "index.html")


def create_app(agent: Agent) -> web.Application:
    app = web.Application()
    app.router.add_get("/", serve_page)
    A2AServer(agent).mount(app, "/agent")
    return app


def main() -> None:
    project_root = EXAMPLE_DIRECTORY.parents[1]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "files", nargs="*", type=Path, default=[project_root / "README.md", *project_root.glob("docs/*.md")]
    )
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    if missing_paths := [str(path) for path in arguments.files if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing_paths)}")
    assistant = Assistant(arguments.files, Path(tempfile.gettempdir()))
    web.run_app(create_app(create_agent(assistant)), host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
