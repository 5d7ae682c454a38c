"""An entry that lists the keys which stored data may still need, so that a server without one does not start."""

import time
from collections.abc import Collection
from datetime import UTC, datetime

import msgspec

from a2a_async.errors import StoreUnavailableError
from a2a_async.model import generate_id
from a2a_async.stores.contract import Entry, Listener, Store

_ENTRY_KEY = "encryption:keys"


class EncryptionKeyError(StoreUnavailableError):
    """Stored data needs a key that `encryption_keys` lacks, or failed authentication. Nothing was changed."""


async def open_with_keys(
    store: Store, namespace: str, listener: Listener, lease: float, key_ids: Collection[str]
) -> None:
    """Open `store` as `Store.open` does, provided that `key_ids` include every key that its data may need.

    Raises:
        EncryptionKeyError: If a key is missing. The store is closed again, and nothing was written.
    """
    await store.open(namespace, listener, lease)
    try:
        await _check_keys(store, key_ids)
    except BaseException:
        await store.close()
        raise


async def _check_keys(store: Store, key_ids: Collection[str]) -> None:
    for key_id, deadline in _decode_deadlines(await store.get_entry(_ENTRY_KEY)).items():
        if key_id not in key_ids:
            raise EncryptionKeyError(
                f"The store has data encrypted with the key {key_id}, which is not among encryption_keys "
                f"({', '.join(key_ids) or 'none given'}). Keep that key in the list until its data has expired, "
                f"at {datetime.fromtimestamp(deadline, UTC):%Y-%m-%d %H:%M} UTC"
            )


async def register_key(store: Store, key_id: str, deadline: float) -> None:
    """Record that data encrypted with `key_id` may exist until `deadline`, in seconds since the epoch."""
    while True:
        entry = await store.get_entry(_ENTRY_KEY)
        deadlines = _decode_deadlines(entry)
        deadlines[key_id] = max(deadline, deadlines.get(key_id, 0))
        new_entry = Entry(msgspec.json.encode(deadlines), generate_id(), max(deadlines.values()))
        if await store.swap_entry(_ENTRY_KEY, entry.version if entry else "", new_entry):
            return


def _decode_deadlines(entry: Entry | None) -> dict[str, float]:
    deadlines = msgspec.json.decode(entry.value, type=dict[str, float]) if entry else {}
    return {key_id: deadline for key_id, deadline in deadlines.items() if deadline > time.time()}
