"""A LangGraph run as the body of a skill."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.errors import is_invalid_resume
from langgraph.graph.state import CompiledStateGraph
from pydantic import ValidationError

from a2a_async.integrations.core.driver import Completion, Driver, RunResult
from a2a_async.integrations.core.memory import Memory
from a2a_async.integrations.core.pauses import ApprovalRequest, Pause
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.integrations.core.recording import record_call
from a2a_async.integrations.core.runner import run_driver
from a2a_async.integrations.langgraph.checkpointer import create_checkpointer
from a2a_async.integrations.langgraph.events import LangGraphAdapter
from a2a_async.integrations.langgraph.pauses import RejectedAnswer, build_resume_command, get_pause
from a2a_async.integrations.langgraph.state import Graph, build_completion, build_input, dump_memory, load_memory
from a2a_async.integrations.langgraph.stream import STREAM_MODES, StreamPublisher
from a2a_async.pipeline import EventAdapter
from a2a_async.pipeline.relay import OnFailure
from a2a_async.skills.context import TaskContext
from a2a_async.skills.outcomes import Rejected
from a2a_async.skills.steps import step_key_error

_ENTRYPOINT_STATE_CHANNEL = "__previous__"
_STEP_KEY_ERROR = (
    "task.step_key is not available in a graph, because parallel nodes and tool calls run in one step. Derive an "
    "idempotency key from task.id and the graph's state, such as a tool call's id"
)


async def run_graph(
    task: TaskContext,
    graph: Graph,
    adapter: EventAdapter | None = None,
    *,
    inputs: object = None,
    memory: bool = True,
    on_failure: OnFailure | None = None,
    **stream_options: Any,
) -> Any:
    """Run `graph` on the task's message, and return the result for the skill to return.

    Args:
        task: The skill's context.
        graph: A compiled graph, which all tasks can share. The task's store takes the role of its checkpointer.
        adapter: Replaces the default LangGraphAdapter.
        inputs: Replaces the graph's input, which is otherwise built from the message.
        memory: Whether the graph starts from its final state in the conversation's previous task.
        on_failure: Receives an exception of the graph before it is raised.
        stream_options: Keyword arguments of `graph.astream`, such as `config` and `context`.

    Raises:
        TypeError: If `graph` is not compiled.
        Exception: Whatever the graph raises, which fails the task.
    """
    if not hasattr(graph, "astream"):
        raise TypeError(f"run_graph takes a compiled graph, not a {type(graph).__name__}; call its compile() first")
    driver = _LangGraphDriver(EventPublisher(task, adapter or LangGraphAdapter()), graph, inputs, stream_options)
    return await run_driver(driver, memory=memory, on_failure=on_failure)


class _LangGraphDriver(Driver):
    """In a durable skill, each step advances the graph to the end of a node and records the checkpointer's calls.

    A replay applies those records instead of running nodes, and the graph then resumes from its checkpoint.
    """

    framework = "langgraph"

    def __init__(self, publisher: EventPublisher, graph: Graph, inputs: object, options: dict[str, Any]) -> None:
        super().__init__(publisher, graph.get_name())
        self._checkpointer = create_checkpointer(graph)
        self._graph = copy(graph)
        self._graph.checkpointer = self._checkpointer
        self._inputs = inputs
        self._config: RunnableConfig = options.pop("config", None) or RunnableConfig()
        self._options = options
        self._records: list[list[str]] = []
        self._denied_call_ids: set[str] = set()
        self._stream_publisher = StreamPublisher(publisher, self._denied_call_ids, self._checkpointer)

    async def start_run(self, memory: Memory) -> RunResult:
        self._set_thread_id(self.session_id)
        try:
            graph_input = await build_input(self._graph, self.task) if self._inputs is None else self._inputs
        except ValueError as error:
            return Rejected(str(error))
        return await self._run_graph(graph_input, memory)

    async def resume_run(self, answer: Any) -> RunResult:
        if isinstance(self._pause, ApprovalRequest):
            self._denied_call_ids.update(call_id for call_id, approved in answer.items() if not approved)
        if not self._snapshot.interrupts:  # A breakpoint can only continue or stop.
            return await self._run_graph(None) if all(answer.values()) else Rejected("Not approved")
        command = build_resume_command(self._snapshot.interrupts[0], self._pause, answer)
        return await self._run_graph(command) if command else Rejected("Not approved")

    def dump_state(self) -> object:
        records = self._records + self._checkpointer.log.take_records()
        return {"thread_id": self._config["configurable"]["thread_id"], "records": records}

    async def load_state(self, state: Any) -> Pause:
        self._set_thread_id(state["thread_id"])
        self._records = state["records"]
        self._checkpointer.apply_records(self._records)
        pause = await self._read_pause()
        if pause is None:
            raise ValueError(f"The graph {self.agent_name!r} no longer has the node at which the task was paused")
        return pause

    @staticmethod
    def starts_turn(message: Any) -> bool:
        return bool(message[0] == "human")

    def _set_thread_id(self, thread_id: str) -> None:
        self._config = {
            **self._config,
            "configurable": {**self._config.get("configurable", {}), "thread_id": thread_id},
        }

    async def _run_graph(self, graph_input: object, memory: Memory | None = None) -> RunResult:
        async with aclosing(self._stream_parts(graph_input, memory)) as parts:
            progress = await self._run_step(parts)
            while not progress["finished"]:
                progress = await self._run_step(parts)
        pause = await self._read_pause()
        if progress["invalid_answer"]:
            return RejectedAnswer(self._snapshot.interrupts[0], progress["invalid_answer"])
        return pause or await self._build_completion()

    async def _build_completion(self) -> Completion:
        completion = build_completion(self._graph, self._snapshot.values, self._dump_memory())
        if isinstance(text := completion.output, str) and text:  # An entrypoint often returns its model's response.
            if await record_call(self.task, "langgraph.is_streamed", partial(self._is_streamed, text)):
                return replace(completion, output=None)
            await self.publisher.end_paragraph()
        return completion

    async def _is_streamed(self, text: str) -> bool:
        return any(f"\n\n{artifact.text}".endswith(f"\n\n{text}") for artifact in self.task.artifacts[-1:])

    async def _stream_parts(self, graph_input: object, memory: Memory | None) -> AsyncGenerator[Any]:
        """Run the graph. It starts only when a step first reads from it, after the replayed records are applied."""
        if memory is not None:
            if self._checkpointer.get_tuple(self._config):
                graph_input = None
            elif values := load_memory(memory, self._checkpointer.serde):
                self._checkpointer.seed_thread(self._config["configurable"]["thread_id"], values)
        options = {
            **self._options,
            "stream_mode": STREAM_MODES,
            "subgraphs": True,
            "version": "v2",
            "durability": "sync",
        }
        async with aclosing(cast(Any, self._graph.astream(graph_input, self._config, **options))) as parts:
            async for part in parts:
                yield part

    async def _run_step(self, parts: AsyncGenerator[Any]) -> dict[str, Any]:
        is_replayed = True

        async def advance_graph() -> dict[str, Any]:
            nonlocal is_replayed
            is_replayed = False
            with step_key_error.set(_STEP_KEY_ERROR):
                return await self._advance_graph(parts)

        progress: dict[str, Any] = await record_call(self.task, "langgraph.node", advance_graph)
        if is_replayed:
            self._checkpointer.apply_records(progress["records"])
            self.publisher.has_open_paragraph = progress["has_open_paragraph"]
        return progress

    async def _advance_graph(self, parts: AsyncGenerator[Any]) -> dict[str, Any]:
        """Publish parts until the graph stops or, in a durable skill, until a node's writes can be recorded."""
        try:
            async for part in parts:
                task_id = await self._stream_publisher.publish_part(part)
                if task_id and self.task.durable and self._checkpointer.log.has_writes(task_id):
                    return self._build_progress(task_id)
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            return self._build_progress(invalid_answer=f"{error.errors()[0]['msg']}.")
        await self._stream_publisher.flush_messages()
        return self._build_progress()

    def _build_progress(self, task_id: str | None = None, invalid_answer: str | None = None) -> dict[str, Any]:
        return {
            "records": self._checkpointer.log.take_records(task_id) if self.task.durable else [],
            "finished": task_id is None,
            "invalid_answer": invalid_answer,
            "has_open_paragraph": self.publisher.has_open_paragraph,
        }

    async def _read_pause(self) -> Pause | None:
        self._snapshot = await self._graph.aget_state(self._config)
        if pause := get_pause(self._snapshot):
            self._pause = pause
        return pause

    def _dump_memory(self) -> Memory:
        values = self._snapshot.values
        if not isinstance(self._graph, CompiledStateGraph):
            checkpoint = self._checkpointer.get(self._config)
            channel_values = checkpoint["channel_values"] if checkpoint else {}
            values = {name: value for name, value in channel_values.items() if name == _ENTRYPOINT_STATE_CHANNEL}
        return dump_memory(values if isinstance(values, dict) else {}, self._checkpointer.serde)
