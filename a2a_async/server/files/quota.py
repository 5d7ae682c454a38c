"""The bytes of files that each caller holds, counted across replicas."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct, field

from a2a_async.errors import HTTPStatusError, UnavailableError
from a2a_async.model import generate_id
from a2a_async.server.limits import DAY
from a2a_async.stores import Entry, Store
from a2a_async.stores.retrying import RetryingStore

RESERVATION_TTL = 600

_MIN_FILE_CHARGE = 4096  # so that the quota also bounds the number of files


class Reservation(Struct, array_like=True):
    """Capacity for a file that is being written. It also protects the partial blob from garbage collection."""

    size: int
    deadline: float


class Usage(Struct):
    """One caller's entry. Garbage collection recounts `stored_bytes`, so a crash leaves no lasting error."""

    stored_bytes: int = field(default=0, name="storedBytes")
    reservations: dict[str, Reservation] = field(default_factory=dict, name="reservations")


def get_charge(file_size: int) -> int:
    """Return the bytes that a file of `file_size` counts against the quota."""
    return max(file_size, _MIN_FILE_CHARGE)


class FileQuota:
    """Enforces a quota of `max_bytes` for each owner, with compare-and-swap on one entry of `store` per owner."""

    def __init__(self, store: Store | RetryingStore, max_bytes: int) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get_usage(self, owner: str) -> Usage:
        return _decode_usage(await self._store.get_entry(f"file-usage:{owner}"))

    async def reserve_bytes(self, owner: str, file_id: str, size: int, headroom: int, *, is_new: bool) -> int:
        """Reserve `size` bytes for a file, and up to `headroom` more. Return the size of the reservation.

        Raises:
            HTTPStatusError: 413 if `size` does not fit in the quota.
            UnavailableError: If the file's earlier reservation has expired.
        """

        def add_reservation(usage: Usage) -> int:
            if not is_new or file_id in usage.reservations:  # An attempt with an unknown outcome may have added it.
                _pop_reservation(usage, file_id)
            used_bytes = usage.stored_bytes + sum(reservation.size for reservation in usage.reservations.values())
            if used_bytes + get_charge(size) > self._max_bytes:
                raise HTTPStatusError(
                    f"The file does not fit in max_file_bytes_per_caller ({self._max_bytes} bytes), of which "
                    f"{used_bytes} are in use. Files expire with their tasks",
                    413,
                )
            reserved_size = min(get_charge(size) + headroom, self._max_bytes - used_bytes)
            usage.reservations[file_id] = Reservation(reserved_size, time.time() + RESERVATION_TTL)
            return reserved_size

        return await self._update_usage(owner, add_reservation)

    async def renew_reservation(self, owner: str, file_id: str) -> None:
        def extend_expiry(usage: Usage) -> None:
            if file_id in usage.reservations:
                usage.reservations[file_id].deadline = time.time() + RESERVATION_TTL

        await self._update_usage(owner, extend_expiry)

    async def commit_reservation(self, owner: str, file_id: str, size: int) -> None:
        """Replace a file's reservation with its final `size`. Raises UnavailableError if it has expired."""
        deadline = 0.0

        def record_stored_file(usage: Usage) -> None:
            nonlocal deadline
            if file_id not in usage.reservations and time.time() < deadline:
                return  # It has not expired, so an attempt with an unknown outcome has committed it.
            deadline = _pop_reservation(usage, file_id).deadline
            usage.stored_bytes += get_charge(size)

        await self._update_usage(owner, record_stored_file)

    async def cancel_reservation(self, owner: str, file_id: str) -> bool:
        """Delete a file's reservation. Return False if it had already been committed or had expired."""
        return await self._update_usage(owner, lambda usage: usage.reservations.pop(file_id, None) is not None)

    async def adjust_stored_bytes(self, owner: str, difference: int) -> None:
        def add_difference(usage: Usage) -> None:
            usage.stored_bytes = max(usage.stored_bytes + difference, 0)

        await self._update_usage(owner, add_difference)

    async def _update_usage[Result](self, owner: str, update: Callable[[Usage], Result]) -> Result:
        key = f"file-usage:{owner}"
        async with self._locks.setdefault(owner, asyncio.Lock()):  # Only other processes then cause retries.
            while True:
                entry = await self._store.get_entry(key)
                usage = _decode_usage(entry)
                result = update(usage)
                new_entry = Entry(msgspec.json.encode(usage), generate_id(), time.time() + DAY)
                if await self._store.swap_entry(key, entry.version if entry else "", new_entry):
                    return result


def _decode_usage(entry: Entry | None) -> Usage:
    usage = msgspec.json.decode(entry.value, type=Usage) if entry else Usage()
    now = time.time()
    usage.reservations = {file_id: item for file_id, item in usage.reservations.items() if item.deadline > now}
    return usage


def _pop_reservation(usage: Usage, file_id: str) -> Reservation:
    if file_id not in usage.reservations:  # The partial blob may have been deleted.
        raise UnavailableError("The store lost the file's reservation during the transfer; send the file again")
    return usage.reservations.pop(file_id)
