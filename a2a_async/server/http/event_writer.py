"""Writes a subscription to an SSEStream, in any protocol."""

from contextlib import aclosing

from a2a_async import jsontext
from a2a_async.model import Snapshot, generate_id
from a2a_async.server.event_log.feed import Batch
from a2a_async.server.event_log.records import is_json_event
from a2a_async.server.service.subscription import SnapshotBatch, Subscription
from a2a_async.sse import SSEStream, encode_data, encode_name_line
from a2a_async.wire import Codec, ServerEvent

# Stands for the start of the JSON-RPC envelope, which holds each reader's own call id. JSON has no raw NUL.
_ENVELOPE_PLACEHOLDER = b"\0"
# Stands for a chunk's text and closing quote. It is random, so no caller can put it in an id.
_TEXT_PLACEHOLDER = generate_id().encode() + b'"'
_MAX_TEMPLATE_COUNT = 64


class EventWriter:
    """Encodes each batch once per protocol, however many readers it has."""

    def __init__(self, stream: SSEStream, codec: Codec, call_id: bytes) -> None:
        self._stream = stream
        self._codec = codec
        self._envelope_start, self._envelope_end = codec.build_envelope(call_id)
        self._placeholder = _ENVELOPE_PLACEHOLDER if self._envelope_start else b""
        self._chunk_templates: dict[bytes, bytes] = {}  # by the number of the artifact

    async def write_event(self, event: ServerEvent) -> None:
        await self._stream.send_frames(self._encode_event(event).replace(self._placeholder, self._envelope_start))

    async def write_subscription(self, subscription: Subscription) -> None:
        """Return when the stream is complete or its reader has disconnected."""
        async with aclosing(subscription.iterate_batches(self._measure_snapshot, self._write_nowait)) as batches:
            async for batch in batches:
                if not await self._stream.send_frames(self._get_frames(batch)):
                    return
                del batch  # An idle reader should not hold a snapshot.

    def _write_nowait(self, batch: Batch) -> bool:
        return self._stream.send_nowait(self._get_frames(batch))

    def _get_frames(self, batch: Batch | SnapshotBatch) -> bytes:
        frames = batch.cache.get(self._codec)
        if frames is None:
            frames = self._encode_batch(batch) if isinstance(batch, Batch) else self._encode_snapshot(batch)
            batch.cache[self._codec] = frames
        return frames.replace(self._placeholder, self._envelope_start)

    def _measure_snapshot(self, snapshot: Snapshot) -> int:
        return len(self._encode_event(snapshot))

    def _encode_snapshot(self, batch: SnapshotBatch) -> bytes:
        return b"".join(
            [b"id: %b\n%b" % (event_id.encode(), self._encode_event(event)) for event_id, event in batch.events]
        )

    def _encode_batch(self, batch: Batch) -> bytes:
        run = batch.run.encode()
        templates = self._chunk_templates
        frames = []
        for position, event in enumerate(batch.events, batch.after + 1):
            number, _, text = event.partition(b'"')
            template = templates.get(number)
            if template is None and number.isdigit():
                template = self._build_template(batch, number)
            if template:
                frames.append(template % (run, position, text))
            else:
                frames.append(b"id: %b.%d\n%b" % (run, position, self._encode_stored_event(batch, event)))
        return b"".join(frames)

    def _build_template(self, batch: Batch, number: bytes) -> bytes:
        """Return the frame of any chunk of the artifact `number`, as a format for its run, position and text.

        It is empty if the protocol writes the text more than once.
        """
        frame = self._encode_stored_event(batch, b'%b"%b' % (number, _TEXT_PLACEHOLDER))
        pieces = frame.replace(b"%", b"%%").split(_TEXT_PLACEHOLDER)
        template = b"id: %b.%d\n" + b"%b".join(pieces) if len(pieces) == 2 else b""
        if len(self._chunk_templates) >= _MAX_TEMPLATE_COUNT:
            self._chunk_templates.clear()
        self._chunk_templates[number] = template
        return template

    def _encode_stored_event(self, batch: Batch, event: bytes) -> bytes:
        if self._codec.uses_v1_json and is_json_event(event):
            return self._build_frame("", event)
        decoded = batch.decoder.decode_event(event)
        update = decoded.artifact_update or decoded.status_update
        assert update is not None  # No stream starts before the log's first event, the task.
        return self._encode_event(update)

    def _encode_event(self, event: ServerEvent) -> bytes:
        name, value = self._codec.write_event(event)
        return self._build_frame(name, encode_data(value) if isinstance(value, str) else jsontext.encode(value))

    def _build_frame(self, name: str, data: bytes) -> bytes:
        return b"%bdata: %b%b%b\n\n" % (encode_name_line(name), self._placeholder, data, self._envelope_end)
