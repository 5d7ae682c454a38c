"""kill -9 in mid-run, for every framework at once, because starting a process that imports them takes seconds."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from a2a_async import A2AClient, Event, TaskArtifactUpdateEvent, TaskState
from tests.agents import wait_until
from tests.integrations.frameworks import FRAMEWORKS
from tests.integrations.model_server import Call, Hang, Thinking, serve_model
from tests.integrations.replica import serve_replica
from tests.support import find_free_port


class Scenario:
    """A task that is killed during a tool call or a model call. In "diverge", the second attempt differs."""

    def __init__(self, framework_name, name, directory):
        self.skill_id = f"{framework_name}-{name}"
        self.name = name
        self.text = ""
        self.replacement_count = 0
        self.events = []
        self.log_path = directory / f"{self.skill_id}.log"
        self.log_path.touch()
        calls = [Call("a", "build"), Call("b", "deploy")] if name == "tool" else [Call("a", "build")]
        last_response = ["It is ", "live."] if name == "tool" else ["It is ", Hang(), "live."]
        self.script = [[Thinking("Hm, "), Thinking("go."), "One ", "moment.", *calls], last_response]

    async def read_stream(self, client, url):
        stream = client.stream_message(url, "Ship it", skill=self.skill_id)
        async for event in stream:
            if isinstance(event, Event):
                self.events.append((event.event, event.data))
            elif isinstance(event, TaskArtifactUpdateEvent):
                self.replacement_count += event.replaces
                self.text = event.text if event.replaces else self.text + event.text
        self.task = stream.task

    def is_ready_for_kill(self):
        return self.text.endswith("It is ") or len(self.log_path.read_text().split()) == 2

    def summarize_run(self):
        event_names = [name for name, _ in self.events]
        return {
            "state": self.task.state,
            "texts": {self.text, self.task.text},
            "replacements": self.replacement_count,
            "model calls": len(self.model.requests),
            "tool calls": sorted(self.log_path.read_text().split()),
            "tool results": sorted(self.model.get_texts("tool")),
            "thinking": "".join(data["content"] for name, data in self.events if name == "THINKING_START"),
            "event counts": [
                event_names.count(name) for name in ("REPLY_START", "TOOL_CALL_START", "TOOL_RESULT", "DONE")
            ],
        }

    def get_expected_summary(self):
        is_tool = self.name == "tool"
        return {
            "state": TaskState.COMPLETED,
            "texts": {"One moment.\n\n" + ("All done." if self.name == "diverge" else "It is live.")},
            "replacements": int(self.name == "diverge"),
            "model calls": 2 if is_tool else 3,
            "tool calls": ["build", "deploy", "deploy"] if is_tool else ["build"],
            "tool results": ["built", "deployed"] if is_tool else ["built"],
            "thinking": "Hm, go.",
            "event counts": [1, 2, 2, 1] if is_tool else [1, 1, 1, 1],
        }


async def test_no_finished_call_is_repeated_and_readers_get_the_text_once(tmp_path):
    scenarios = [
        Scenario(framework, name, tmp_path) for framework in FRAMEWORKS for name in ("tool", "model", "diverge")
    ]
    async with AsyncExitStack() as stack, A2AClient() as client, asyncio.TaskGroup() as readers:
        for scenario in scenarios:
            scenario.model = await stack.enter_async_context(serve_model(*scenario.script))
        settings = [str(tmp_path), find_free_port(), {scenario.skill_id: scenario.model.url for scenario in scenarios}]
        command = [sys.executable, "-m", "tests.integrations.replica", json.dumps(settings)]
        process = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, cwd=Path(__file__).parents[2]
        )
        try:
            url = (await process.stdout.readline()).decode().strip()
            for scenario in scenarios:
                readers.create_task(scenario.read_stream(client, url))
                await wait_until(scenario.is_ready_for_kill)
            await client.run_task(url, "Every earlier write is stored once this task is", skill="ping")
        finally:
            process.kill()
            await process.wait()
        for scenario in scenarios:
            if scenario.name == "diverge":
                scenario.script[1][:] = ["All ", "done."]
        await stack.enter_async_context(serve_replica(*settings))
    summaries = {scenario.skill_id: scenario.summarize_run() for scenario in scenarios}
    assert summaries == {scenario.skill_id: scenario.get_expected_summary() for scenario in scenarios}
