"""Human-readable tables of cards and tasks. No string is passed to rich as markup."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping
from datetime import datetime

import click
from msgspec import UNSET
from rich.filesize import decimal as format_size
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from a2a_async import AgentCard, AgentSkill, Artifact, Role, Task, TaskState
from a2a_async.cli.output.escaping import format_json, to_single_line
from a2a_async.cli.output.schema_text import describe_schema
from a2a_async.model import SkillSchemas

_LABEL_WIDTH = 12


def print_card(card: AgentCard) -> None:
    """Print the agent's properties, followed by those of each skill."""
    capabilities = card.capabilities
    features = {
        "streaming": capabilities.streaming,
        "webhooks": capabilities.push_notifications,
        "extended card": capabilities.extended_agent_card,
    }
    endpoints = [
        f"{interface.url} ({interface.protocol_binding} {interface.protocol_version})"
        for interface in card.supported_interfaces
    ]
    properties: dict[str, Iterable[str | None]] = {
        "Agent": [f"{card.name} {card.version}", card.description if card.description != card.name else None],
        "Provider": [card.provider.organization, card.provider.url] if card.provider else [],
        "Docs": [card.documentation_url],
        "Endpoints": endpoints or [card.url],
        "Features": [", ".join(name for name, is_supported in features.items() if is_supported)],
        "Extensions": [item.uri + (" (required)" if item.required else "") for item in capabilities.extensions],
        "Auth": [", ".join(card.security_schemes) or "none declared"],
        "Accepts": [", ".join(card.default_input_modes)],
        "Produces": [", ".join(card.default_output_modes)],
    }
    _print_properties(properties)
    for skill in card.skills:
        print()
        _print_skill(skill, card.get_skill_schemas(skill.id))


def _print_skill(skill: AgentSkill, schemas: SkillSchemas) -> None:
    title = skill.id if skill.name == skill.id else f"{skill.id} ({skill.name})"
    properties: dict[str, Iterable[str | None]] = {
        "Skill": dict.fromkeys([title, skill.description]),
        "Examples": skill.examples,
        "Scopes": [", ".join(_list_scopes(skill))],
        "Input": describe_schema(schemas.input_schema),
        "Output": describe_schema(schemas.output_schema),
    }
    _print_properties(properties)


def _list_scopes(skill: AgentSkill) -> Iterable[str]:
    scopes: list[object] = []
    for requirement in skill.security_requirements:
        match requirement:
            case {"schemes": dict(schemes)}:
                for value in schemes.values():
                    match value:
                        case {"list": list(scheme_scopes)}:
                            scopes += scheme_scopes
    return dict.fromkeys(map(str, scopes))


def print_task(task: Task) -> None:
    """Print the properties of one task."""
    request_text = next((message.text for message in task.history if message.role is Role.USER), "")
    properties = {
        "Task": [task.id],
        "Context": [task.context_id],
        "State": [task.state.label, task.status.text],
        "Updated": [_format_local_time(task.status.timestamp)],
        "Request": [to_single_line(request_text, 200)],
        "Artifacts": [_summarize_artifact(artifact) for artifact in task.artifacts],
    }
    _print_properties(properties)


def print_task_table(tasks: list[Task]) -> None:
    """Print one row per task, for a terminal."""
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
    for title in ("TASK", "STATE", "UPDATED"):
        table.add_column(title, overflow="fold")  # A truncated id could not be copied.
    table.add_column("LAST MESSAGE", no_wrap=True, ratio=1)
    for task in tasks:
        table.add_row(
            Text(to_single_line(task.id)),
            Text(task.state.label, _get_state_color(task.state)),
            Text(_format_local_time(task.status.timestamp)[5:16]),
            Text(_get_last_message(task)),
        )
    Console().print(table)


def format_task_row(task: Task) -> str:
    """Return the columns of `print_task_table`, separated by tabs."""
    timestamp = task.status.timestamp.isoformat(timespec="seconds") if task.status.timestamp else ""
    return "\t".join((to_single_line(task.id), task.state.label, timestamp, _get_last_message(task)))


def _print_properties(properties: Mapping[str, Iterable[str | None]]) -> None:
    width = max(shutil.get_terminal_size().columns - _LABEL_WIDTH, 20) if sys.stdout.isatty() else sys.maxsize
    for label, values in properties.items():
        lines = [line for value in values for line in textwrap.wrap(to_single_line(value or ""), width)]
        for index, line in enumerate(lines):
            click.echo(click.style(("" if index else label).ljust(_LABEL_WIDTH), dim=True) + line)


def _summarize_artifact(artifact: Artifact) -> str:
    summaries = [artifact.text[:400]]
    for part in artifact.parts:
        if part.raw is not None:
            summaries.append(f"{part.filename or 'a file'} ({format_size(len(part.raw))})")
        elif part.text is None:
            summaries.append((part.url or "") if part.data is UNSET else format_json(part.data))
    return f"{artifact.name or artifact.artifact_id}: {to_single_line(' '.join(summaries), 200)}"


def _get_last_message(task: Task) -> str:
    return to_single_line(task.status.text or (task.history[-1].text if task.history else ""), 200)


def _format_local_time(timestamp: datetime | None) -> str:
    if timestamp is None or not 1970 < timestamp.year < 3000:  # Some agents send year 1 for "unknown".
        return ""
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _get_state_color(state: TaskState) -> str:
    if state.terminal:
        return "green" if state is TaskState.COMPLETED else "red"
    return "yellow" if state.paused else "cyan"
