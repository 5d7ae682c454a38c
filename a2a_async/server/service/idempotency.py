"""Idempotency keys: a message that is repeated under its key runs at most once."""

from hashlib import sha256
from time import time

import msgspec

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError, UnsupportedOperationError
from a2a_async.model import Role, SendMessageRequest, generate_id
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.event_log.records import EventId, decode_status_update
from a2a_async.server.request import CallContext
from a2a_async.stores import Entry, Head

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Claim(msgspec.Struct, array_like=True):
    """The message that a key identifies. If it is stored, it follows position `after`. The field order is stored."""

    fingerprint: str
    task_id: str
    after: int
    message_id: str


async def claim_idempotency_key(
    event_log: EventLog, call: CallContext, key: str, request: SendMessageRequest, position: int
) -> tuple[Claim, bool]:
    """Return the claim on `key`, and whether an earlier request made it. The task's log is at `position`.

    Raises:
        InvalidParamsError: The key was used for other content.
        UnsupportedOperationError: The request is a resend, and the store that may have had its key is gone.
    """
    store = event_log.store
    message = request.message
    request_metadata = None if call.has_volatile_metadata else request.metadata
    # A caller that builds its request again gives it a new message id, so that is not part of the content.
    content = (message.parts, message.task_id, message.context_id, message.metadata, request_metadata)
    fingerprint = sha256(_encode_sorted(content)).hexdigest()[:32]
    nonce = generate_id()
    claim = Claim(fingerprint, message.task_id or generate_id(), position, message.message_id)
    scoped_key = f"{call.get_scope(request.tenant)}\n{key}".encode(errors="surrogatepass")
    entry_key = f"idempotency:{sha256(scoped_key).hexdigest()[:40]}"
    if call.store_id and call.store_id != store.volatile_id and not await store.get_entry(entry_key):
        raise UnsupportedOperationError(
            "The server has restarted since this message was first sent, and its memory store has lost the "
            "idempotency key. The outcome is unknown: the skill may have run"
        )
    # The task outlives its key, so a repeat never finds the key without the task.
    lifetime = min(event_log.limits.finished_ttl, event_log.limits.paused_ttl)
    while not await store.swap_entry(entry_key, "", Entry(jsontext.encode(claim), nonce, time() + lifetime)):
        if existing := await store.get_entry(entry_key):
            earlier_claim = msgspec.json.decode(existing.value, type=Claim)
            if earlier_claim.fingerprint != fingerprint:
                raise InvalidParamsError("This idempotency key was already used for a message with other content")
            return earlier_claim, True
    return claim, False


async def find_claimed_message(event_log: EventLog, claim: Claim) -> tuple[Head, EventId] | None:
    """Return the task and the event that hold the claimed message, or None if no attempt has stored it."""
    head = await event_log.store.get_head(claim.task_id)
    if head is None:
        return None
    if not claim.after:
        return head, await event_log.get_event_id(head, 1)
    position = claim.after
    async for run, events in event_log.replay_events(head.id, position, head.position):
        for update in map(decode_status_update, events):
            position += 1
            message = update.status.message if update else None
            if message and message.role is Role.USER and message.message_id == claim.message_id:
                return head, EventId(run, position)
    return None
