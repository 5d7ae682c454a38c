"""Type annotations as keys of caches and sets."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any


@dataclass(frozen=True, slots=True)
class _AnnotationKey:
    annotation: object = field(hash=False)
    representation: str


def get_type_key(target_type: object) -> Hashable:
    """Return a key that identifies `target_type`.

    An annotation cannot be its own key: `Annotated` metadata may be unhashable, and `A | B == B | A` although
    the order of the members breaks ties.
    """
    return target_type if isinstance(target_type, type) else _AnnotationKey(target_type, repr(target_type))


def cache_by_type[*Args, T](function: Callable[[Any, *Args], T]) -> Callable[[Any, *Args], T]:
    """Decorate `function`, whose first parameter is a type annotation, with an LRU cache."""

    @lru_cache(1024)
    def call_with_key(key: Hashable, *args: Any) -> T:
        return function(key.annotation if isinstance(key, _AnnotationKey) else key, *args)

    @wraps(function)
    def call_cached(target_type: Any, /, *args: *Args) -> T:
        return call_with_key(get_type_key(target_type), *args)

    return call_cached
