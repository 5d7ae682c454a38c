"""An agent: its card metadata, its skills, and the routing of messages to them."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, TypedDict, Unpack, overload

from msgspec import UNSET

from a2a_async.concurrency import await_if_needed
from a2a_async.errors import ContentTypeNotSupportedError, ConversionError, InvalidParamsError
from a2a_async.file_source import DEFAULT_MEDIA_TYPE
from a2a_async.model import SCHEMAS_EXTENSION, AgentExtension, AgentProvider, AgentSkill, Message, Part
from a2a_async.skills.typed import SkillFunction, SkillTypes, bind_input, inspect_skill, match_input_types

_DEFAULT_MEDIA_TYPES = ("text/plain", "application/json", "*/*")


class SkillOptions(TypedDict, total=False):
    """The keyword arguments of `Agent.skill`."""

    id: str
    name: str
    description: str
    tags: Sequence[str]
    examples: Sequence[str]
    input_modes: Sequence[str]
    output_modes: Sequence[str]
    scopes: Sequence[str]
    direct: bool
    durable: bool
    steerable: bool


@dataclass(frozen=True, slots=True)
class Skill:
    """A registered skill. The server calls `run` with the `TaskContext` as its only argument."""

    card: AgentSkill
    run: SkillFunction
    types: SkillTypes = field(default_factory=SkillTypes)
    scopes: tuple[str, ...] = ()
    direct: bool = False
    durable: bool = False
    steerable: bool = False


@dataclass
class Agent:
    """A set of skills and the metadata for the agent card. `A2AServer` serves it.

    A new message is routed to the skill that its `metadata.skill` names, else to the typed skill that its
    data fits, else to the first untyped skill.

    Attributes:
        route: A plain or async function that overrides the routing. It takes the message and returns a
            skill id, or None for the default routing.
        input_modes: The accepted media types. A part with any other media type is rejected.
    """

    name: str
    description: str = ""
    _: KW_ONLY
    version: str = "1.0.0"
    route: Callable[[Message], str | Awaitable[str | None] | None] | None = None
    streaming: bool = True
    input_modes: Sequence[str] = _DEFAULT_MEDIA_TYPES
    output_modes: Sequence[str] = _DEFAULT_MEDIA_TYPES
    extensions: Sequence[AgentExtension] = ()
    provider: AgentProvider | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    skills: dict[str, Skill] = field(default_factory=dict, init=False, repr=False)
    _input_types: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # of skills that take data

    def __post_init__(self) -> None:
        self.input_modes = _to_list(self.input_modes)
        self.output_modes = _to_list(self.output_modes)

    @overload
    def skill[F: SkillFunction](self, function: F, /, **options: Unpack[SkillOptions]) -> F: ...

    @overload
    def skill[F: SkillFunction](self, /, **options: Unpack[SkillOptions]) -> Callable[[F], F]: ...

    def skill[F: SkillFunction](
        self, function: F | None = None, /, **options: Unpack[SkillOptions]
    ) -> F | Callable[[F], F]:
        """Register an async function as a skill.

        Args:
            function: The skill. Its name is the default `id`, and its docstring the default `description`.
                It takes the task and, optionally, an annotated parameter that is validated from the message.
            **options: `id`, `name`, `description`, `tags`, `examples`, `input_modes` and `output_modes` are
                published in the card. A `direct` skill responds with a Message and creates no task. A
                `durable` skill is replayed after a crash, a deploy or a pause. A `steerable` skill accepts
                messages while it runs. A caller must have all of `scopes` to send the skill a message.

        Raises:
            TypeError: If an option is unknown, or `function` is not an `async def` with a valid signature.
            ValueError: If the id is already registered, or `direct` is combined with `durable` or `steerable`.
        """
        if function is None:
            return partial(self.skill, **options)
        skill = _build_skill(function, options)
        if self.skills.setdefault(skill.card.id, skill) is not skill:
            raise ValueError(f"{self.name} already has a skill {skill.card.id!r}")
        if skill.types.has_input and skill.types.input_type is not str:
            self._input_types[skill.card.id] = skill.types.input_type
        return function

    def build_extensions(self) -> list[AgentExtension]:
        """Return the agent's card extensions: `extensions`, and the skills' schemas if there are any."""
        schemas = {skill_id: skill.types.schemas for skill_id, skill in self.skills.items() if skill.types.schemas}
        if not schemas:
            return list(self.extensions)
        description = "The JSON Schemas of the skills' input and output data"
        return [*self.extensions, AgentExtension(SCHEMAS_EXTENSION, description, params={"skills": schemas})]

    async def select_skill(self, message: Message, skill_id: object = None) -> Skill:
        """Return the skill for `message`.

        Args:
            message: The incoming message.
            skill_id: For a follow-up message, the id of its task's skill.

        Raises:
            InvalidParamsError: If the skill id is unknown, or the message's data fits several typed skills.
        """
        if skill_id is None and self.route:
            skill_id = await await_if_needed(self.route(message))
        if skill_id is None and message.metadata:
            skill_id = message.metadata.get("skill")
        if skill_id is None and self._input_types and len(self.skills) > 1:
            skill_id = self._route_by_data(message)
        skill = next(iter(self.skills.values())) if skill_id is None else self.skills.get(str(skill_id))
        if skill is None:
            raise InvalidParamsError(f"Unknown skill {skill_id!r:.100}; there are {', '.join(self.skills)}")
        return skill

    def validate_message(self, skill: Skill, message: Message, *, is_follow_up: bool) -> None:
        """Check that `skill` accepts `message`. Unless `is_follow_up`, it is also a typed skill's input.

        Raises:
            ContentTypeNotSupportedError: If the skill does not accept the media type of a part.
            InvalidParamsError: If the message does not match the skill's input type.
        """
        input_modes = skill.card.input_modes or self.input_modes
        if "*/*" not in input_modes:
            for part in message.parts:
                _check_media_type(part, input_modes)
        if skill.types.has_input and not is_follow_up:
            try:
                message.parse_data(skill.types.input_type)
            except ConversionError as error:
                raise InvalidParamsError(f"Invalid input for the skill {skill.card.id!r}: {error}") from None

    def _route_by_data(self, message: Message) -> str | None:
        """Return the typed skill that the data fits, else the first untyped skill, else the closest typed one."""
        matching_ids, closest_id = match_input_types(message, self._input_types)
        if len(matching_ids) > 1:
            raise InvalidParamsError(
                f"The message's data fits the skills {', '.join(matching_ids)}; name one in `metadata.skill`"
            )
        untyped_ids = (skill_id for skill_id in self.skills if skill_id not in self._input_types)
        return matching_ids[0] if matching_ids else next(untyped_ids, closest_id)


def _build_skill(function: SkillFunction, options: SkillOptions) -> Skill:
    _check_options(options)
    types = inspect_skill(function)
    return Skill(
        card=_build_card(function, options),
        run=bind_input(function, types),
        types=types,
        scopes=tuple(_to_list(options.get("scopes", ()))),
        direct=options.get("direct", False),
        durable=options.get("durable", False),
        steerable=options.get("steerable", False),
    )


def _check_options(options: SkillOptions) -> None:
    if unknown_names := options.keys() - SkillOptions.__optional_keys__:
        valid_names = ", ".join(sorted(SkillOptions.__optional_keys__))
        raise TypeError(f"Unknown skill option {min(unknown_names)!r}; the options are {valid_names}")
    for name in ("durable", "steerable"):
        if options.get("direct") and options.get(name):
            raise ValueError(f"direct=True cannot be combined with {name}=True: a direct skill has no task")


def _build_card(function: SkillFunction, options: SkillOptions) -> AgentSkill:
    skill_id = options.get("id") or function.__name__
    values: dict[str, Any] = {"tags": skill_id, **options}
    list_names = values.keys() & {"tags", "examples", "input_modes", "output_modes"}
    list_fields: dict[str, Any] = {name: _to_list(values[name]) for name in list_names}
    description = options.get("description") or inspect.getdoc(function) or skill_id
    return AgentSkill(skill_id, options.get("name") or skill_id, description, **list_fields)


def _to_list(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _check_media_type(part: Part, input_modes: Sequence[str]) -> None:
    default_type = DEFAULT_MEDIA_TYPE if part.data is UNSET else "application/json"
    media_type = part.media_type or ("text/plain" if part.text is not None else default_type)
    media_type = media_type.partition(";")[0].strip().lower()
    wildcard = media_type.partition("/")[0] + "/*"
    if {media_type, wildcard}.isdisjoint(mode.lower() for mode in input_modes):
        raise ContentTypeNotSupportedError(f"This skill accepts {', '.join(input_modes)}, not {media_type!r:.100}")
