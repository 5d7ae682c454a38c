"""Converts JSON in the A2A 0.3 schema, or in a mixture of versions, to the 1.0 schema.

Each function accepts any JSON value. It returns an unrecognized one unchanged, for schema validation to reject.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from a2a_async.model import (
    AgentCard,
    AgentProvider,
    AgentSkill,
    AuthenticationInfo,
    Empty,
    ListPushConfigsResponse,
    Metadata,
    Part,
    SendMessageConfiguration,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskPushNotificationConfig,
    TaskStatus,
)

WRAPPED_DATA = "data_part_compat"
"""Marks a 0.3 data part that wraps a value which is not an object. The official SDK uses the same key."""

SCHEME_TYPES = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
_MEMBERS_BY_KIND = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_DISCRIMINATOR_KEYS = {"artifact": "artifactUpdate", "parts": "message", "id": "task", "status": "statusUpdate"}


def wrap_data(part: Part) -> tuple[object, Metadata | None]:
    """Return the 0.3 `data` and `metadata` of the data part `part`. In 0.3, `data` must be an object."""
    if isinstance(part.data, dict):
        return part.data, part.metadata
    return {"value": part.data}, {**(part.metadata or {}), WRAPPED_DATA: True}


def _normalize_event(value: Any) -> Any:
    if type(value) is not dict or dict in map(type, map(value.get, _MEMBERS_BY_KIND.values())):
        return value
    inferred_members = (member for key, member in _DISCRIMINATOR_KEYS.items() if key in value)
    member = _MEMBERS_BY_KIND.get(str(value.get("kind"))) or next(inferred_members, None)
    return {member: value} if member else value


def _normalize_part(value: Any) -> Any:
    if type(value) is not dict:
        return value
    if type(file := value.get("file")) is dict:
        return {
            "raw": file.get("bytes"),
            "url": file.get("uri"),
            "filename": file.get("name"),
            "mediaType": get_field(file, "mimeType"),
            "metadata": value.get("metadata"),
        }
    metadata = value.get("metadata")
    data = value.get("data")
    if type(metadata) is dict and metadata.get(WRAPPED_DATA) and type(data) is dict and "value" in data:
        return {"data": data["value"], "metadata": _omit_key(metadata, WRAPPED_DATA) or None}
    return value


def _normalize_task(value: Any) -> Any:
    return value["task"] if type(value) is dict and "id" not in value and value.get("task") else value


def _normalize_status(value: Any) -> Any:
    if type(value) is dict and type(text := value.get("message")) is str:
        return {**value, "message": {"role": "agent", "parts": [{"text": text}]}}
    return {"state": value} if type(value) is str else value


def _normalize_artifact_update(value: Any) -> Any:
    if type(value) is not dict or type(artifact := value.get("artifact")) is not dict:
        return value
    if "index" in value:
        value = {**value, "artifact": {"index": value["index"], **artifact}}
    if "append" in artifact or "lastChunk" in artifact:
        value = {"append": artifact.get("append"), "lastChunk": artifact.get("lastChunk"), **value}
    return value


def _normalize_configuration(value: Any) -> Any:
    if type(value) is not dict:
        return value
    webhook = get_field(value, "pushNotificationConfig")
    return {"returnImmediately": value.get("blocking") is False, "taskPushNotificationConfig": webhook, **value}


def _normalize_webhook(value: Any) -> Any:
    if type(value) is dict and type(inner := get_field(value, "pushNotificationConfig")) is dict:
        return {**value, **inner}
    return value


def _normalize_authentication(value: Any) -> Any:
    match value:
        case {"schemes": [first, *_]}:
            return {"scheme": first, **value}
    return value


def _normalize_card(value: Any) -> Any:
    if type(value) is not dict:
        return value
    card = _normalize_security(value)
    if interfaces := get_field(card, "supportedInterfaces") or _build_interfaces(card):
        card = {**_omit_key(card, "supported_interfaces"), "supportedInterfaces": interfaces}
        card.pop("url", None)
    if type(card.get("capabilities")) is not dict:
        card.pop("capabilities", None)
    if get_field(card, "supportsAuthenticatedExtendedCard"):
        card["capabilities"] = {"extendedAgentCard": True, **card.get("capabilities", {})}
    match card:
        case {"securitySchemes": dict(schemes)} | {"security_schemes": dict(schemes)}:
            card.pop("security_schemes", None)
            card["securitySchemes"] = {name: _normalize_security_scheme(scheme) for name, scheme in schemes.items()}
        case {"authentication": {"schemes": list(names)}}:
            card["securitySchemes"] = {
                str(name): _normalize_security_scheme({"type": "http", "scheme": name}) for name in names
            }
    return card


def _build_interfaces(card: dict[str, Any]) -> list[Any]:
    version = get_field(card, "protocolVersion")
    binding = get_field(card, "preferredTransport")
    additional = get_field(card, "additionalInterfaces")
    if not (version or binding or additional):
        return []
    entries = (
        [item for item in additional if type(item) is dict and item.get("url")] if type(additional) is list else []
    )
    if card.get("url") or not entries:  # An empty `url` means the URL at which the card was discovered.
        entries.insert(0, {"url": card.get("url") or "", "transport": binding or "JSONRPC"})
    return [
        {"url": item["url"], "protocolBinding": item.get("transport"), "protocolVersion": str(version or "0.3")}
        for item in entries
    ]


def _normalize_security_scheme(value: Any) -> Any:
    match value:
        case {"scheme": {"$case": str(case), "value": inner}}:  # The JavaScript SDK's in-memory representation.
            return {case: inner}
    if type(value) is not dict or not (member := SCHEME_TYPES.get(str(value.get("type")))):
        return value
    fields = {"location" if key == "in" else key: item for key, item in _omit_key(value, "type").items()}
    return {member: value.get(member, fields)}


def _normalize_skill(value: Any) -> Any:
    if type(value) is str:
        return {"id": value, "name": value}
    return {"id": value.get("name"), **_normalize_security(value)} if type(value) is dict else value


def _normalize_security(value: dict[str, Any]) -> dict[str, Any]:
    entries = get_field(value, "securityRequirements") or value.get("security")
    requirements = (
        [_normalize_requirement(item) for item in entries if type(item) is dict] if type(entries) is list else []
    )
    return {**_omit_key(value, "security_requirements"), "securityRequirements": requirements}


def _normalize_requirement(value: dict[str, Any]) -> dict[str, Any]:
    schemes = value["schemes"] if type(value.get("schemes")) is dict else value
    return {"schemes": {name: {"list": item} if type(item) is list else item for name, item in schemes.items()}}


def get_field(value: dict[str, Any], name: str) -> Any:
    """Return the member `name` of `value`, in camelCase or snake_case, or None."""
    return value.get(name) or value.get(_to_snake_case(name))


@cache
def _to_snake_case(name: str) -> str:
    return "".join(f"_{char.lower()}" if char.isupper() else char for char in name)


def _omit_key(value: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: item for name, item in value.items() if name != key}


NORMALIZERS: dict[type, Callable[[Any], Any]] = {
    StreamResponse: _normalize_event,
    Part: _normalize_part,
    Task: _normalize_task,
    TaskStatus: _normalize_status,
    TaskArtifactUpdateEvent: _normalize_artifact_update,
    SendMessageConfiguration: _normalize_configuration,
    TaskPushNotificationConfig: _normalize_webhook,
    AuthenticationInfo: _normalize_authentication,
    ListPushConfigsResponse: lambda value: {"configs": value} if type(value) is list else value,
    Empty: lambda _: {},  # Some servers send null.
    AgentCard: _normalize_card,
    AgentProvider: lambda value: {"organization": value} if type(value) is str else value,
    AgentSkill: _normalize_skill,
}
