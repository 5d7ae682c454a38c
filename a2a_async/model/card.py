"""The agent card: an agent's identity, endpoints, capabilities and skills."""

from typing import Any, NamedTuple

from a2a_async.model.content import Metadata, Model

# This package's extensions. docs/resuming.md and docs/typed-skills.md specify them.
RESUME_EXTENSION = "urn:a2a-async:resume:1"
IDEMPOTENCY_EXTENSION = "urn:a2a-async:idempotency:1"
SCHEMAS_EXTENSION = "urn:a2a-async:schemas:1"


class AgentInterface(Model):
    """An endpoint of an agent, with the protocol binding and version that it serves."""

    url: str
    protocol_binding: str
    protocol_version: str
    tenant: str | None = None


class AgentProvider(Model):
    """The organization that operates an agent."""

    organization: str
    url: str


class AgentExtension(Model):
    """A protocol extension. If it is `required`, a caller must list its `uri` in `A2A-Extensions`."""

    uri: str
    description: str | None = None
    required: bool = False
    params: Metadata | None = None


class AgentCapabilities(Model):
    """The optional protocol features that an agent supports."""

    streaming: bool | None = None
    push_notifications: bool | None = None
    extended_agent_card: bool | None = None
    extensions: list[AgentExtension] = []


class AgentSkill(Model):
    """The description of one skill of an agent."""

    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[dict[str, Any]] = []


class SkillSchemas(NamedTuple):
    """The JSON Schemas of a skill's input and result. Each is None if the card does not declare it."""

    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None


class AgentCardSignature(Model):
    """A JSON Web Signature over a card."""

    protected: str
    signature: str
    header: Metadata | None = None


class AgentCard(Model, kw_only=True):
    """An agent's description, in the A2A 1.0 schema regardless of the version that was received."""

    name: str
    description: str
    version: str
    supported_interfaces: list[AgentInterface]
    capabilities: AgentCapabilities
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[AgentSkill]
    provider: AgentProvider | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    security_schemes: dict[str, dict[str, Any]] = {}
    security_requirements: list[dict[str, Any]] = []
    signatures: list[AgentCardSignature] = []
    url: str | None = None  # Set only on a card that has no interfaces: the plain protocol or early A2A 0.2.

    def has_extension(self, uri: str) -> bool:
        """Return whether the card declares the extension `uri`."""
        return any(extension.uri == uri for extension in self.capabilities.extensions)

    @property
    def replaces_output(self) -> bool:
        """True if the card declares that the agent may replace output that it has streamed, as a durable skill can."""
        return any(
            extension.uri == RESUME_EXTENSION and (extension.params or {}).get("replacesOutput") is True
            for extension in self.capabilities.extensions
        )

    def get_skill_schemas(self, skill_id: str) -> SkillSchemas:
        """Return the schemas that the card declares for the skill `skill_id`. Malformed entries are ignored."""
        for extension in self.capabilities.extensions:
            if extension.uri == SCHEMAS_EXTENSION:
                entry = _get_object(_get_object(extension.params, "skills"), skill_id)
                return SkillSchemas(_get_object(entry, "inputSchema"), _get_object(entry, "outputSchema"))
        return SkillSchemas()


def _get_object(parent: Metadata | None, key: str) -> Metadata | None:
    value = parent.get(key) if parent else None
    return value if isinstance(value, dict) else None
