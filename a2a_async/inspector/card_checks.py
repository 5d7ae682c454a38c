"""Lists where an agent card's JSON departs from the A2A 1.0 specification. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import inspect
from yarl import URL

from a2a_async.model import AgentCard

_V03_FIELDS = {
    "additionalInterfaces",
    "capabilities.stateTransitionHistory",
    "preferredTransport",
    "protocolVersion",
    "security",
    "supportsAuthenticatedExtendedCard",
    "url",
}
_STANDARD_BINDINGS = ("JSONRPC", "GRPC", "HTTP+JSON")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_JSON_TYPES: dict[type[inspect.Type], tuple[type, str]] = {
    inspect.StrType: (str, "a string"),
    inspect.BoolType: (bool, "a boolean"),
    inspect.ListType: (list, "an array"),
    inspect.DictType: (dict, "an object"),
    inspect.StructType: (dict, "an object"),
}


@dataclass(frozen=True)
class Finding:
    """One departure. An `error` violates a MUST, a `warning` a SHOULD, and a `note` neither."""

    severity: Literal["error", "warning", "note"]
    path: str
    text: str


def check_card(document: dict[str, Any], card: AgentCard) -> list[Finding]:
    """Return the findings for the JSON `document`, from which `card` was decoded."""
    findings = [*_check_value(document, inspect.type_info(AgentCard), ""), *_check_references(card)]
    interfaces = document.get("supportedInterfaces")
    for index, interface in enumerate(interfaces if isinstance(interfaces, list) else []):
        if isinstance(interface, dict):
            findings += _check_interface(interface, f"supportedInterfaces[{index}]")
    if legacy_fields := [name for name in document if name in _V03_FIELDS]:
        findings.append(Finding("note", ", ".join(legacy_fields), "A2A 0.3 fields, which 1.0 does not define."))
    return findings


def check_card_response(url: URL, headers: dict[str, str]) -> Iterator[Finding]:
    """Yield the findings for the response that had the card. The names in `headers` are lower case."""
    if url.path.endswith("/.well-known/agent.json"):
        yield Finding("warning", url.path, "The card is missing from /.well-known/agent-card.json.")
    if "cache-control" not in headers:
        yield Finding("warning", "Cache-Control", "The card's response should have this header.")


def _check_value(value: object, schema: inspect.Type, path: str) -> Iterator[Finding]:
    if isinstance(schema, inspect.UnionType):  # An optional field.
        schema = next(member for member in schema.types if not isinstance(member, inspect.NoneType))
    expected_type, type_name = _JSON_TYPES.get(type(schema), (object, ""))
    if not isinstance(value, expected_type):
        yield Finding("error", path, f"The value must be {type_name}.")
    elif isinstance(schema, inspect.StructType) and isinstance(value, dict):
        yield from _check_object(value, schema, f"{path}." if path else "")
    elif isinstance(schema, inspect.ListType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _check_value(item, schema.item_type, f"{path}[{index}]")


def _check_object(members: dict[str, Any], schema: inspect.StructType, prefix: str) -> Iterator[Finding]:
    for field in schema.fields:
        path = prefix + field.encode_name
        value = members.get(field.encode_name)
        if field.name != field.encode_name and field.name in members:
            yield Finding("error", prefix + field.name, f"The name must be camelCase: {field.encode_name}.")
        elif field.required and value in (None, []):
            yield Finding("error", path, f"This required field is {'missing' if value is None else 'empty'}.")
        elif value is not None:
            yield from _check_value(value, field.type, path)
    known_names = {name for field in schema.fields for name in (field.name, field.encode_name)}
    for name in members:
        if name not in known_names and prefix + name not in _V03_FIELDS:
            yield Finding("note", prefix + name, "The specification does not define this field.")


def _check_interface(interface: dict[str, Any], path: str) -> Iterator[Finding]:
    binding = str(interface.get("protocolBinding", ""))
    version = interface.get("protocolVersion")
    if binding not in _STANDARD_BINDINGS and binding.upper() in _STANDARD_BINDINGS:
        yield Finding("error", f"{path}.protocolBinding", f"The name must be {binding.upper()}.")
    if isinstance(version, str) and not re.fullmatch(r"\d+\.\d+", version):
        yield Finding("warning", f"{path}.protocolVersion", "The version should be Major.Minor, such as 1.0.")
    if isinstance(url := interface.get("url"), str) and binding.upper() in ("JSONRPC", "HTTP+JSON"):
        yield from _check_url(url, f"{path}.url")


def _check_url(text: str, path: str) -> Iterator[Finding]:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        yield Finding("error", path, "The value must be an absolute HTTP URL.")
    elif url.host in ("0.0.0.0", "::"):
        yield Finding("error", path, f"{url.host} is a bind address, to which clients cannot connect.")
    elif url.scheme == "http" and url.host not in _LOOPBACK_HOSTS:
        yield Finding("warning", path, "A production endpoint must use HTTPS.")


def _check_references(card: AgentCard) -> Iterator[Finding]:
    for skill_id, count in Counter(skill.id for skill in card.skills).items():
        if count > 1:
            yield Finding("error", "skills", f"{count} skills have the id {skill_id!r}, which must be unique.")
    for requirement in card.security_requirements:
        for name in requirement.get("schemes", ()):
            if name not in card.security_schemes:
                yield Finding("error", "securityRequirements", f"securitySchemes does not define {name!r}.")
