"""Encodes the card as one document that 1.0, 0.3 and plain-protocol clients all accept."""

from typing import Any

from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.model import AgentCard, AgentInterface
from a2a_async.wire.normalization import SCHEME_TYPES

_SCHEME_TYPES_BY_MEMBER = {member: scheme_type for scheme_type, member in SCHEME_TYPES.items()}


def fill_skill_modes(card: AgentCard) -> AgentCard:
    """Give each skill of `card` the card's default media types where it has none, and return `card`.

    A2A makes a skill's `inputModes` and `outputModes` optional, but fasta2a's client requires them.
    """
    card.skills = [
        replace(
            skill,
            input_modes=skill.input_modes or list(card.default_input_modes),
            output_modes=skill.output_modes or list(card.default_output_modes),
        )
        for skill in card.skills
    ]
    return card


def write_card(card: AgentCard, plain_url: str | None) -> dict[str, Any]:
    """Return the JSON of `card`: its 1.0 fields, and those that the older protocols on it need.

    Args:
        card: The card. It gets the 0.3 fields if it has a 0.3 interface.
        plain_url: The URL of the plain protocol, or None if that is not served.
    """
    document: dict[str, Any] = jsontext.to_builtins(card)
    if plain_url:
        document["url"] = plain_url
    if v03_interfaces := [interface for interface in card.supported_interfaces if interface.protocol_version == "0.3"]:
        document |= _write_v03_interfaces(v03_interfaces) | _write_v03_security(card)
    return document


def _write_v03_interfaces(interfaces: list[AgentInterface]) -> dict[str, Any]:
    preferred = interfaces[0]
    fields: dict[str, Any] = {
        "url": preferred.url,
        "protocolVersion": "0.3.0",
        "preferredTransport": preferred.protocol_binding,
    }
    if len(interfaces) > 1:
        fields["additionalInterfaces"] = [{"url": item.url, "transport": item.protocol_binding} for item in interfaces]
    return fields


def _write_v03_security(card: AgentCard) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if card.capabilities.extended_agent_card:
        fields["supportsAuthenticatedExtendedCard"] = True
    if card.security_schemes:
        fields["securitySchemes"] = {name: _add_v03_fields(scheme) for name, scheme in card.security_schemes.items()}
        fields["security"] = [
            {name: scopes.get("list", []) for name, scopes in requirement["schemes"].items()}
            for requirement in card.security_requirements
        ]
    return fields


def _add_v03_fields(scheme: dict[str, Any]) -> dict[str, Any]:
    [(member, fields)] = scheme.items()
    v03_fields = {"in" if name == "location" else name: value for name, value in fields.items()}
    return {**scheme, "type": _SCHEME_TYPES_BY_MEMBER[member], **v03_fields}
