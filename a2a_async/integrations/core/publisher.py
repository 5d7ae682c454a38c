"""EventPublisher: sends one run's raw events through an EventAdapter to its task."""

from contextvars import ContextVar
from functools import partial

from a2a_async.integrations.core.events import PLAN_TOOL_NAME, PlanTracker, build_thinking_end, parse_plan
from a2a_async.integrations.core.recording import record_call
from a2a_async.pipeline import EventAdapter
from a2a_async.skills.context import TaskContext
from a2a_async.skills.steps import is_ordered_status
from a2a_async.sse.frames import Event

# The events of model responses. Those of tools are not ordered, because tools run concurrently.
_ORDERED_EVENT_PREFIXES = ("THINKING_", "TOOL_CALL_", "DATA_", "DONE")

current_publisher: ContextVar[EventPublisher | None] = ContextVar("current_publisher", default=None)


class EventPublisher:
    """The push counterpart of `relay`: a durable step must write its output from its own call stack.

    Attributes:
        suppresses_text: Whether TEXT_DELTA is dropped, because the text is the JSON of a structured output.
        has_open_paragraph: Whether the answer ends in a character other than whitespace.
        error: The last exception from the adapter or the task, as opposed to the framework.
    """

    def __init__(self, task: TaskContext, adapter: EventAdapter) -> None:
        self.task = task
        self.suppresses_text = False
        self.has_open_paragraph = False
        self.error: Exception | None = None
        self._convert_event = adapter.convert_event
        self._taps = adapter.start_taps()
        self._plan_tracker = PlanTracker()
        self._is_thinking = False
        self._response_chunks: list[str] = []

    async def publish_event(self, raw_event: object) -> None:
        """Queue `raw_event` for the taps, and send the Events that the adapter makes of it."""
        if not self._taps.enqueue_event(raw_event):
            await self._taps.wait_for_capacity()
        try:
            for event in await self._convert_event(raw_event):
                if self._is_thinking and event.event not in ("THINKING_START", "THINKING_END"):
                    self._is_thinking = False
                    await self.publish_event(build_thinking_end())
                if not (event.event == "TEXT_DELTA" and isinstance(event.data, dict) and "text" in event.data):
                    await self._emit_event(event)
                elif not self.suppresses_text:
                    await self.write_text(event.data["text"])
        except Exception as error:
            self.error = error
            raise

    def tap_event(self, raw_event: object) -> None:
        """Queue `raw_event` for the taps only."""
        self._taps.enqueue_event(raw_event)

    async def publish_plan(self, tool_name: str, arguments: str) -> None:
        """Report the plan in the JSON `arguments` of a tool call, if `tool_name` is that of the plan tool."""
        if tool_name == PLAN_TOOL_NAME and (plan := parse_plan(arguments)) is not None:
            for event in self._plan_tracker.update_plan(plan):
                await self.publish_event(event)

    async def write_text(self, text: str) -> None:
        if text:
            self.has_open_paragraph = not text[-1].isspace()
            self._response_chunks.append(text)
            await self.task.write(text)

    async def start_response(self) -> None:
        """Start the text of a model's response, in a new paragraph."""
        await self.end_paragraph()
        self._response_chunks.clear()

    async def retract_response(self) -> None:
        """Remove the text since `start_response` from the answer."""
        await self.retract_text("".join(self._response_chunks))

    async def end_paragraph(self) -> None:
        """Separate the text so far from that of the next model call."""
        if self.has_open_paragraph:
            await self.write_text("\n\n")

    async def retract_text(self, text: str) -> None:
        """Remove `text` from the end of the answer. In a durable skill it is a step, so it happens once."""
        if text:
            await record_call(self.task, "retract_text", partial(self.task.retract_text, text))
            self.has_open_paragraph = False

    async def close(self) -> None:
        """Wait for the taps to drain."""
        await self._taps.close()

    async def _emit_event(self, event: Event) -> None:
        self._is_thinking = event.event == "THINKING_START"
        if event.event == "TOOL_CALL_START":
            await self.end_paragraph()
        with is_ordered_status.set(event.event.startswith(_ORDERED_EVENT_PREFIXES)):
            await self.task.emit(event.event, event.data)
