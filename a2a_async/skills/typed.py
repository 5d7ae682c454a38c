"""Typed skills: the input and result types in a skill's signature, their schemas, and routing by data."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin, get_type_hints

from msgspec import UNSET

from a2a_async.errors import ConversionError
from a2a_async.model import Artifact, Message, Part, read_json_value
from a2a_async.skills.outcomes import Outcome
from a2a_async.skills.steps import unwrap_partial
lazy from a2a_async.conversion import build_json_schema, from_json_value, get_field_names

if TYPE_CHECKING:
    from a2a_async.skills.context import TaskContext

type SkillFunction = Callable[..., Awaitable[object]]

# A result of one of these types does not become a data part.
_NON_DATA_TYPES = (NoneType, str, bytes, bytearray, Outcome, Part, Artifact, Message)


@dataclass(frozen=True, slots=True)
class SkillTypes:
    """What a skill's signature declares.

    Attributes:
        input_type: The annotation of the second parameter, or UNSET if the skill takes only the task.
        schemas: The skill's entry in the card extension, with `inputSchema` and `outputSchema` if declared.
    """

    input_type: Any = UNSET
    schemas: dict[str, Any] = field(default_factory=dict)

    @property
    def has_input(self) -> bool:
        return self.input_type is not UNSET


def inspect_skill(function: SkillFunction) -> SkillTypes:
    """Return the types that the signature of `function` declares.

    Raises:
        TypeError: If `function` is not an `async def` that takes the task and at most one annotated input, or
            the input type has no JSON form.
    """
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"A skill is an `async def` that streams with `await task.write()`, not {function!r}")
    name = getattr(function, "__name__", None) or repr(function)
    annotations = _get_annotations(function)
    schemas = {}
    input_type = UNSET
    if parameter_name := _find_input_parameter(function, name):
        input_type = annotations.get(parameter_name, UNSET)
        schemas["inputSchema"] = _build_input_schema(
            input_type, f"The parameter {parameter_name!r} of the skill {name}"
        )
    if output_schema := _build_output_schema(annotations.get("return")):
        schemas["outputSchema"] = output_schema
    return SkillTypes(input_type, schemas)


def bind_input(function: SkillFunction, types: SkillTypes) -> SkillFunction:
    """Return a function of the task alone. In every turn, the input is parsed from the task's first message."""
    if not types.has_input:
        return function

    async def run_typed_skill(task: TaskContext) -> object:
        return await function(task, task._copy_first_message().parse_data(types.input_type))

    return run_typed_skill


def match_input_types(message: Message, input_types: Mapping[str, Any]) -> tuple[list[str], str | None]:
    """Return the ids of the skills that the message's data fits best, and the id of the closest skill.

    Data fits a type if it is valid and, for a record, has at least one of its fields. The best fits ignore the
    fewest keys. The closest skill is chosen by field names alone, so that its validation error is useful.
    """
    try:
        value = read_json_value(message.parts, message.text)
    except ConversionError:
        return [], None
    ignored_counts = {skill_id: _count_ignored_keys(value, input_type) for skill_id, input_type in input_types.items()}
    key_count = len(value) if isinstance(value, dict) else 0
    valid_ids = [
        skill_id
        for skill_id, input_type in input_types.items()
        if (ignored_counts[skill_id] < key_count or not key_count) and _is_valid(value, input_type)
    ]
    fewest_ignored = min((ignored_counts[skill_id] for skill_id in valid_ids), default=0)
    best_ids = [skill_id for skill_id in valid_ids if ignored_counts[skill_id] == fewest_ignored]
    return best_ids, min(ignored_counts, key=ignored_counts.__getitem__)


def _count_ignored_keys(value: object, input_type: Any) -> int:
    field_names = get_field_names(input_type)
    return len(value.keys() - field_names) if isinstance(value, dict) and field_names else 0


def _is_valid(value: object, input_type: Any) -> bool:
    try:
        from_json_value(value, input_type)
    except ConversionError:
        return False
    return True


def _find_input_parameter(function: SkillFunction, skill_name: str) -> str | None:
    """Return the name of the second parameter, if it has no default."""
    signature = inspect.signature(function, follow_wrapped=False, annotation_format=Format.FORWARDREF)
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.parameters.values()):
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)  # a transparent decorator
    if _accepts_arguments(signature, 1):
        return None
    if _accepts_arguments(signature, 2):
        return list(signature.parameters)[1]
    raise TypeError(
        f"The skill {skill_name} must take (task) or (task, value: Type), not ({', '.join(signature.parameters)})"
    )


def _accepts_arguments(signature: inspect.Signature, argument_count: int) -> bool:
    try:
        signature.bind(*range(argument_count))
    except TypeError:
        return False
    return True


def _get_annotations(function: SkillFunction) -> dict[str, Any]:
    """Return the annotations. One that names an undefined type, as under TYPE_CHECKING, is a ForwardRef."""
    return get_type_hints(inspect.unwrap(unwrap_partial(function)), include_extras=True, format=Format.FORWARDREF)


def _build_input_schema(input_type: Any, subject: str) -> dict[str, Any]:
    if input_type is UNSET:
        raise TypeError(f"{subject} needs a type annotation, which its input is validated against")
    if isinstance(input_type, ForwardRef):
        raise TypeError(f"{subject} has the type {input_type.__forward_arg__}, which must be defined before the skill")
    try:
        return build_json_schema(input_type)
    except (TypeError, NameError) as error:
        raise TypeError(f"{subject} cannot be read from a message: {error}") from None


def _build_output_schema(return_type: Any) -> dict[str, Any] | None:
    """Return the schema of the results that complete the task, or None if none of them is data."""
    members = get_args(return_type) if get_origin(return_type) is Union else (return_type,)
    if not any(map(_is_data_type, members)):
        return None
    result_types = tuple(member for member in members if member in (str, NoneType) or _is_data_type(member))
    try:
        return build_json_schema(Union[result_types], "serialization")  # noqa: UP007
    except TypeError, NameError:  # A result is not validated, so any annotation is allowed.
        return None


def _is_data_type(annotation: Any) -> bool:
    if get_origin(annotation) in (list, tuple):
        return Part not in get_args(annotation)
    if isinstance(annotation, type):
        return not issubclass(annotation, _NON_DATA_TYPES)
    return not isinstance(annotation, ForwardRef | None)
