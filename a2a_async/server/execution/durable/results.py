"""Encodes a step's arguments, result and exception, so that a replay sees what the first run saw."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, get_type_hints

import msgspec

from a2a_async import jsontext
from a2a_async.errors import ConversionError, EncodingError, ReplayMismatchError
from a2a_async.model.stored_values import pack_value, unpack_value
from a2a_async.server.execution.durable.entries import RecordedError, StepFinished
from a2a_async.skills.steps import unwrap_partial
lazy from a2a_async.conversion import from_json_value, to_json_value

_MAX_ERROR_SIZE = 64 * 1024  # of an exception's text, and of each of its attributes
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def compute_digest(*values: object) -> str:
    """Return a digest that is equal in every process. A value with no JSON form does not contribute."""
    hasher = blake2b(digest_size=8)
    for value in values:
        hasher.update(_encode_canonical(value) + b"\n")
    return hasher.hexdigest()


def encode_result(step_name: str, function: Callable[..., object], result: object) -> tuple[Any, bool]:
    """Return `result` as JSON values, and whether the return annotation of `function` is needed to decode them.

    Raises:
        EncodingError: The result would not come back with the same type and value.
    """
    with suppress(EncodingError):
        return pack_value(result, exact=True), False
    try:
        encoded = to_json_value(result)
        decoded = from_json_value(encoded, _get_return_type(function))
        # An object that compares by identity can be compared only through its JSON.
        is_equal = to_json_value(decoded) == encoded if type(result).__eq__ is object.__eq__ else decoded == result
        if type(decoded) is type(result) and is_equal:
            return encoded, True
        cause = f"it would come back as a {'different ' * (type(decoded) is type(result))}{type(decoded).__name__}"
    except (EncodingError, ConversionError, TypeError, NameError) as error:
        cause = str(error)
    raise EncodingError(
        f"The step {step_name!r} returned a {type(result).__name__} that cannot be stored: {cause}. Return built-in "
        "types, or a dataclass, Struct or Pydantic model that the function's return annotation names"
    )


def decode_outcome(step_name: str, function: Callable[..., object], outcome: StepFinished) -> Any:
    """Return a finished step's result, or raise its exception."""
    if outcome.error:
        raise _rebuild_error(outcome.error)
    if not outcome.is_typed:
        return unpack_value(outcome.result)
    try:
        return from_json_value(outcome.result, _get_return_type(function))
    except (ConversionError, TypeError) as error:
        raise ReplayMismatchError(
            f"The recorded result of the step {step_name!r} does not match its return annotation: {error}. Give new "
            "fields a default, or give the step a new name= so that it runs again",
            step_name,
        ) from None


def encode_error(error: Exception) -> RecordedError:
    class_names = [_get_class_name(base) for base in type(error).__mro__ if issubclass(base, Exception)]
    message = str(error)[:_MAX_ERROR_SIZE].encode(errors="backslashreplace").decode()
    # `__reduce__` has the constructor's arguments where `args` does not, as for OSError's filename.
    args = error.__reduce__()[1] if isinstance(error, OSError) else error.args
    attributes = {name: packed[0] for name, value in vars(error).items() if (packed := _try_pack([value]))}
    if isinstance(error, ExceptionGroup):
        members = [msgspec.to_builtins(encode_error(member)) for member in error.exceptions]
        return RecordedError(class_names, error.message, members, attributes)
    return RecordedError(class_names, message, _try_pack(list(args)), attributes)


def _encode_canonical(value: object) -> bytes:
    try:
        return _encode_sorted(value)
    except TypeError, ValueError, RecursionError, msgspec.EncodeError:
        if isinstance(value, set | frozenset):
            return b",".join(sorted(map(_encode_canonical, value)))
    try:
        return _encode_sorted(jsontext.decode(jsontext.encode(value)))  # such as a Pydantic model
    except EncodingError:
        return b""


def _get_return_type(function: Callable[..., object]) -> object:
    function = unwrap_partial(function)
    if inspect.isclass(function):
        return function
    target = function if inspect.isroutine(function) else type(function).__call__
    annotation = inspect.signature(target, annotation_format=Format.FORWARDREF).return_annotation
    if annotation is inspect.Signature.empty:
        raise TypeError("the function has no return annotation")
    return get_type_hints(target, include_extras=True)["return"] if isinstance(annotation, str) else annotation


def _try_pack(values: list[object]) -> list[Any] | None:
    with suppress(EncodingError):
        packed: list[Any] = pack_value(values)
        if len(jsontext.encode(packed)) <= _MAX_ERROR_SIZE:
            return packed
    return None


def _rebuild_error(recorded: RecordedError) -> Exception:
    """Return an instance of the recorded class or, if that is not loaded or cannot be built, of its nearest base."""
    for error_class in filter(None, map(_find_error_class, recorded.class_names)):
        with suppress(Exception):
            error = _instantiate_error(error_class, recorded)
            vars(error).update({name: unpack_value(value) for name, value in recorded.attributes.items()})
            str(error)  # It raises if the class needs an attribute that could not be stored.
            return error
    return Exception(recorded.message)


def _instantiate_error(error_class: type[Exception], recorded: RecordedError) -> Exception:
    if issubclass(error_class, ExceptionGroup):
        members = msgspec.convert(recorded.args, list[RecordedError])
        return error_class(recorded.message, [_rebuild_error(member) for member in members])
    args = [recorded.message] if recorded.args is None else unpack_value(recorded.args)
    if error_class.__module__ == "builtins":
        return error_class(*args)
    error = error_class.__new__(error_class, *args)  # Another class's constructor may take other arguments.
    error.args = tuple(args)
    return error


def _find_error_class(class_name: str) -> type[Exception] | None:
    """Return a class that is already loaded. Stored data never causes an import."""
    module_name, _, qualified_name = class_name.partition(":")
    found = getattr(sys.modules.get(module_name), qualified_name, None)
    if isinstance(found, type) and issubclass(found, Exception):
        return found
    # A nested or local class is no attribute of its module. The latest definition is the one in use.
    matches = [loaded for loaded in _iterate_subclasses(Exception) if _get_class_name(loaded) == class_name]
    return matches[-1] if matches else None


def _iterate_subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _iterate_subclasses(subclass)


def _get_class_name(error_class: type) -> str:
    return f"{error_class.__module__}:{error_class.__qualname__}"
