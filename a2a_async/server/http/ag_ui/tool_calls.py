"""Tracks a run's tool calls, whose events may interleave, be cut short or be retracted."""

from a2a_async import jsontext
from a2a_async.server.http.ag_ui.interrupts import PendingCall
from a2a_async.server.http.ag_ui.run_input import Json
from a2a_async.server.http.ag_ui.transcript import Chunk, ToolCall, Transcript

_ID_SEPARATOR = "~"  # It precedes the suffix that makes an id unique: some models number their calls from 0 each time.


class ToolCallTracker:
    """Adds tool calls to `transcript`. Each `call_id` is the id that the skill gave the call."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: dict[str, ToolCall] = {}  # this run's calls that have no result
        self._earlier_calls: dict[str, Json] = {}  # the same for the paused task's earlier runs
        self._public_ids: set[str] = set()

    def load_earlier_calls(self, *, is_resumed: bool) -> None:
        """Take over the calls in the transcript. Only a run that `is_resumed` can complete them."""
        for entry in self._transcript.entries.values():
            for call in entry.fields.get("toolCalls") or ():
                self._public_ids.add(call["id"])
                if is_resumed:
                    self._earlier_calls[_get_call_id(call["id"])] = call
            if public_id := entry.fields.get("toolCallId"):
                self._earlier_calls.pop(_get_call_id(public_id), None)

    def start_call(self, call_id: str, name: str) -> None:
        if call_id in self._earlier_calls:  # A framework may announce a call again once it is approved.
            return
        if call := self._calls.get(call_id):
            self.retract_calls({call_id})
        public_id = call.id if call else self._create_public_id(call_id)
        self._calls[call_id] = ToolCall(public_id, name)
        self._send_call(self._calls[call_id])

    def append_arguments(self, call_id: str, delta: str) -> Chunk | None:
        call = self._restore_call(call_id)
        if not (call and call.is_open and delta):
            return None
        call.argument_chunks.append(delta)
        self._transcript.add_event("TOOL_CALL_ARGS", toolCallId=call.id, delta=delta)
        return Chunk(call.argument_chunks, len(call.argument_chunks) - 1)

    def end_call(self, call_id: str) -> None:
        if call := self._restore_call(call_id):
            self._close_call(call)

    def add_result(self, call_id: str, result: Json) -> bool:
        """Send `result` as the call's tool message. Returns False if the call is unknown."""
        self.end_call(call_id)
        if call := self._calls.pop(call_id, None):
            public_id = call.id
            call.argument_chunks = call.argument_chunks.copy()  # The tool has run, so a reset must not erase them.
        elif earlier_call := self._earlier_calls.pop(call_id, None):
            public_id = earlier_call["id"]
        else:
            return False
        self._transcript.end_messages()
        fields = {"toolCallId": public_id, "content": jsontext.encode(result).decode()}
        entry = self._transcript.add_entry("tool", "", **fields)
        self._transcript.add_event("TOOL_CALL_RESULT", messageId=entry.id, **fields)
        return True

    def confirm_call(self, pending_call: PendingCall) -> str:
        """Make the transcript show exactly the call that the user is asked about, and return its public id."""
        call_id = pending_call.id
        shown_call = self._earlier_calls.get(call_id) or (call_id in self._calls and self._calls[call_id].to_json())
        if not (shown_call and _is_same_call(shown_call["function"], pending_call)):
            self._earlier_calls.pop(call_id, None)
            self.start_call(call_id, pending_call.name)
            self.append_arguments(call_id, pending_call.input)
        self.end_call(call_id)
        return self._calls[call_id].id if call_id in self._calls else str(self._earlier_calls[call_id]["id"])

    def retract_calls(self, call_ids: set[str]) -> None:
        """Remove those of the calls that have no result. Any later event restores its call."""
        calls = [call for call_id, call in self._calls.items() if call_id in call_ids]
        shown_calls = [(call, call.parent) for call in calls if call.parent]
        for call, parent in shown_calls:
            self._close_call(call)
            call.parent = None
            parent.tool_calls = [sibling for sibling in parent.tool_calls or () if sibling is not call] or None
            if not (parent.tool_calls or parent.chunks):
                del self._transcript.entries[parent.id]
        if shown_calls:
            self._transcript.send_snapshot()

    def end_calls(self) -> None:
        for call in self._calls.values():
            self._close_call(call)

    def _restore_call(self, call_id: str) -> ToolCall | None:
        """Return the call, if it has no result. One that was retracted is sent again."""
        call = self._calls.get(call_id)
        if call and call.parent is None:
            self._send_call(call)
        return call

    def _create_public_id(self, call_id: str) -> str:
        is_usable = call_id not in self._public_ids and _ID_SEPARATOR not in call_id
        public_id = call_id if is_usable else f"{call_id}{_ID_SEPARATOR}{len(self._public_ids)}"
        self._public_ids.add(public_id)
        return public_id

    def _send_call(self, call: ToolCall) -> None:
        transcript = self._transcript
        transcript.end_messages()
        parent = transcript.select_call_parent()
        call.parent = parent
        parent.tool_calls = parent.tool_calls or []
        parent.tool_calls.append(call)
        call.is_open = True
        transcript.add_event("TOOL_CALL_START", toolCallId=call.id, toolCallName=call.name, parentMessageId=parent.id)
        if arguments := "".join(call.argument_chunks):
            transcript.add_event("TOOL_CALL_ARGS", toolCallId=call.id, delta=arguments)

    def _close_call(self, call: ToolCall) -> None:
        if call.is_open:
            call.is_open = False
            self._transcript.add_event("TOOL_CALL_END", toolCallId=call.id)


def _get_call_id(public_id: str) -> str:
    return public_id.rpartition(_ID_SEPARATOR)[0] or public_id


def _is_same_call(function: Json, pending_call: PendingCall) -> bool:
    """Compare the arguments as values, because a framework may have formatted them again."""
    try:
        arguments = jsontext.decode(str(function.get("arguments")))
        return function.get("name") == pending_call.name and arguments == jsontext.decode(pending_call.input)
    except ValueError:
        return False
