"""Translates one turn of a task to the events of an AG-UI run. It does no I/O."""

from msgspec import UNSET
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.model import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_async.server.http.ag_ui import interrupts
from a2a_async.server.http.ag_ui.app_events import AppEventTranslator
from a2a_async.server.http.ag_ui.interrupts import InterruptKind, Pause
from a2a_async.server.http.ag_ui.run_input import Json, RunInput, derive_key
from a2a_async.server.http.ag_ui.transcript import Transcript
from a2a_async.wire.codec import omit_none

PROTOCOL_VERSION = "1.0"
ARTIFACT_ACTIVITY = "a2a.artifact"


class RunTranslator:
    """Call `start_run` first, and `take_frames` for the events so far.

    Args:
        run_input: The request.
        resumed_pause: The pause that the run answers, if any.

    Attributes:
        is_finished: Whether the run's last event has been queued.
    """

    def __init__(self, run_input: RunInput, resumed_pause: Pause | None = None) -> None:
        self.is_finished = False
        self._run_key = run_input.derive_run_key()
        self._ids = {"threadId": run_input.thread_id, "runId": run_input.run_id}
        self._resumed_pause = resumed_pause
        self._transcript = Transcript(run_input.messages, self._run_key)
        self._app_events = AppEventTranslator(self._transcript, f"{self._run_key}.plan")
        self._task_id = ""
        self._artifact_keys: dict[str, str] = {}
        self._activity_keys: set[str] = set()
        self._data_values: dict[str, object] = {}  # by artifact key

    def take_frames(self) -> bytes:
        """Return the queued events as SSE frames."""
        return b"".join([b"data: %b\n\n" % jsontext.encode(event) for event in self._transcript.take_events()])

    def start_run(self, task: Task | None) -> None:
        """Start the run of `task`, as it was when it accepted the message. A direct skill has none."""
        fields = {"metadata": {"taskId": task.id}} if task else {}
        self._transcript.add_event("RUN_STARTED", **self._ids, protocolVersion=PROTOCOL_VERSION, **fields)
        self._transcript.load_input()
        self._app_events.tool_calls.load_earlier_calls(is_resumed=self._resumed_pause is not None)
        if self._resumed_pause and self._resumed_pause.kind is InterruptKind.RESULT:
            self._app_events.call_request_kind = InterruptKind.RESULT
        if task:
            self._task_id = task.id
            for artifact in task.artifacts:
                if not all(map(_is_message_text, artifact.parts)):
                    self._activity_keys.add(self._get_artifact_key(artifact))

    def translate_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        artifact = update.artifact
        key = self._get_artifact_key(artifact)
        for part in artifact.parts:
            if part.is_thought:
                self._transcript.append_reasoning(part.text or "")
        text = "".join([part.text or "" for part in artifact.parts if _is_message_text(part) and not part.is_thought])
        if update.append:
            self._transcript.append_text(key, text, artifact.name)
        else:
            self._transcript.replace_text(key, text, artifact.name)
        if update.last_chunk:
            self._transcript.end_text(key)
        self._send_activity(key, artifact, is_appended=update.append)

    def translate_status(self, update: TaskStatusUpdateEvent, position: int) -> None:
        """Translate `update`, which is at `position` in the task's log."""
        status = update.status
        if status.state.paused:
            self._interrupt_run(status, position)
        elif status.state is TaskState.COMPLETED:
            self.complete_run(status.message)
        elif status.state is TaskState.CANCELED:
            self.cancel_run()
        elif status.state.terminal:
            self.fail_run(status.text or f"The task is {status.state}", f"TASK_{status.state.name}")
        elif app_event := update.app_event:
            self._app_events.translate_event(*app_event, update.metadata or {})
        elif status.text or update.progress is not None:
            progress = {"message": status.text, "progress": update.progress}
            self._transcript.add_event("CUSTOM", name="progress", value=progress)

    def complete_run(self, message: Message | None) -> None:
        """Finish the run, with the agent's final `message`."""
        if message and message.role is not Role.USER:
            artifact = Artifact(message.parts, artifact_id=self._run_key)
            self.translate_artifact(TaskArtifactUpdateEvent(self._task_id, "", artifact, last_chunk=True))
        result = next(reversed(self._data_values.values()), None)
        self._finish_run("RUN_FINISHED", **self._ids, outcome={"type": "success"}, result=result)

    def cancel_run(self) -> None:
        self._finish_run("RUN_FINISHED", **self._ids, outcome={"type": "cancelled"})

    def fail_run(self, message: str, code: str) -> None:
        self._finish_run("RUN_ERROR", message=message, code=code)

    def _interrupt_run(self, status: TaskStatus, position: int) -> None:
        if calls := interrupts.read_pending_calls(status):
            pause = Pause(self._task_id, position, self._app_events.call_request_kind)
            confirm_call = self._app_events.tool_calls.confirm_call
            pending = [interrupts.build_call_interrupt(pause, call, confirm_call(call)) for call in calls]
        else:
            pause = Pause(self._task_id, position, InterruptKind.QUESTION)
            pending = [interrupts.build_question_interrupt(pause, status)]
        # The question is also a message, so that a user message after it is recognizable as new.
        self._transcript.end_messages()
        self._transcript.append_text("question", interrupts.format_question(status))
        self._finish_run("RUN_FINISHED", **self._ids, outcome={"type": "interrupt", "interrupts": pending})

    def _finish_run(self, event_type: str, **fields: object) -> None:
        self.is_finished = True
        self._transcript.end_messages()
        self._app_events.finish_run()
        self._transcript.add_event(event_type, **omit_none(**fields))

    def _get_artifact_key(self, artifact: Artifact) -> str:
        """Return an id that is unique in the thread, and the same in every run of the task."""
        if artifact.artifact_id not in self._artifact_keys:
            self._artifact_keys[artifact.artifact_id] = derive_key(self._task_id, "artifact", artifact.artifact_id)
        return self._artifact_keys[artifact.artifact_id]

    def _send_activity(self, key: str, artifact: Artifact, *, is_appended: bool) -> None:
        """Send the data and file parts of `artifact`. An activity cannot be deleted, so it may be left empty."""
        parts = [part for part in artifact.parts if not _is_message_text(part)]
        if not is_appended:
            self._data_values.pop(key, None)
        self._data_values.update((key, part.data) for part in parts if part.data is not UNSET)
        if not (parts or (key in self._activity_keys and not is_appended)):
            return
        fields = {"messageId": key, "activityType": ARTIFACT_ACTIVITY}
        if is_appended and key in self._activity_keys:
            patch: list[Json] = [{"op": "add", "path": "/parts/-", "value": part} for part in parts]
            self._transcript.add_event("ACTIVITY_DELTA", **fields, patch=patch)
        else:
            self._activity_keys.add(key)
            self._transcript.add_event("ACTIVITY_SNAPSHOT", **fields, content=replace(artifact, parts=parts))


def _is_message_text(part: Part) -> bool:
    return part.text is not None and not part.filename
