"""Context ids. Without auth, knowing one is the only proof of owning it, so it must be impossible to guess."""

import os
import re

_RANDOM_UUID = re.compile(
    r"(?<![0-9a-f])[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}", re.I
)
_MIN_DISTINCT_DIGITS = 7  # A random UUID has fewer with a probability under one in a billion.


def generate_context_id() -> str:
    """Return a version 4 UUID in hexadecimal, at a fraction of the cost of `uuid.uuid4().hex`."""
    digits = os.urandom(15).hex()
    return f"{digits[:12]}4{digits[12:15]}a{digits[15:]}"


def is_unguessable(context_id: str) -> bool:
    """Return whether `context_id` contains a random UUID, of version 4 or 7, as every id that a server issues does."""
    return any(len(set(uuid.replace("-", ""))) >= _MIN_DISTINCT_DIGITS for uuid in _RANDOM_UUID.findall(context_id))
