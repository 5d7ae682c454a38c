"""The protobuf messages and fields that are identical in A2A 1.0 and 0.3."""

from a2a_async.wire.grpc.descriptors import STRUCT, Field

SHARED_MESSAGES = {
    "Task": [
        Field(1, "id"),
        Field(2, "context_id"),
        Field(3, "status", "TaskStatus"),
        Field(4, "artifacts", "Artifact", "repeated"),
        Field(5, "history", "Message", "repeated"),
        Field(6, "metadata", STRUCT),
    ],
    "TaskArtifactUpdateEvent": [
        Field(1, "task_id"),
        Field(2, "context_id"),
        Field(3, "artifact", "Artifact"),
        Field(4, "append", "bool"),
        Field(5, "last_chunk", "bool"),
        Field(6, "metadata", STRUCT),
    ],
    "AgentProvider": [Field(1, "url"), Field(2, "organization")],
    "AgentExtension": [
        Field(1, "uri"),
        Field(2, "description"),
        Field(3, "required", "bool"),
        Field(4, "params", STRUCT),
    ],
    "AgentCardSignature": [Field(1, "protected"), Field(2, "signature"), Field(3, "header", STRUCT)],
    "StringList": [Field(1, "list", "string", "repeated")],
    "SecurityScheme": [
        Field(1, "api_key_security_scheme", "APIKeySecurityScheme", oneof="scheme"),
        Field(2, "http_auth_security_scheme", "HTTPAuthSecurityScheme", oneof="scheme"),
        Field(3, "oauth2_security_scheme", "OAuth2SecurityScheme", oneof="scheme"),
        Field(4, "open_id_connect_security_scheme", "OpenIdConnectSecurityScheme", oneof="scheme"),
        Field(5, "mtls_security_scheme", "MutualTlsSecurityScheme", oneof="scheme"),
    ],
    "APIKeySecurityScheme": [Field(1, "description"), Field(2, "location"), Field(3, "name")],
    "HTTPAuthSecurityScheme": [Field(1, "description"), Field(2, "scheme"), Field(3, "bearer_format")],
    "OAuth2SecurityScheme": [Field(1, "description"), Field(2, "flows", "OAuthFlows"), Field(3, "oauth2_metadata_url")],
    "OpenIdConnectSecurityScheme": [Field(1, "description"), Field(2, "open_id_connect_url")],
    "MutualTlsSecurityScheme": [Field(1, "description")],
    "ClientCredentialsOAuthFlow": [Field(1, "token_url"), Field(2, "refresh_url"), Field(3, "scopes", "string", "map")],
    "ImplicitOAuthFlow": [Field(1, "authorization_url"), Field(2, "refresh_url"), Field(3, "scopes", "string", "map")],
    "PasswordOAuthFlow": [Field(1, "token_url"), Field(2, "refresh_url"), Field(3, "scopes", "string", "map")],
}

# The fields that both versions have, in messages that differ.
MESSAGE_FIELDS = [
    Field(1, "message_id"),
    Field(2, "context_id"),
    Field(3, "task_id"),
    Field(4, "role", "Role"),
    Field(6, "metadata", STRUCT),
    Field(7, "extensions", "string", "repeated"),
]
CARD_FIELDS = [
    Field(1, "name"),
    Field(2, "description"),
    Field(4, "provider", "AgentProvider"),
    Field(5, "version"),
    Field(7, "capabilities", "AgentCapabilities"),
    Field(8, "security_schemes", "SecurityScheme", "map"),
    Field(10, "default_input_modes", "string", "repeated"),
    Field(11, "default_output_modes", "string", "repeated"),
    Field(12, "skills", "AgentSkill", "repeated"),
]
SKILL_FIELDS = [
    Field(1, "id"),
    Field(2, "name"),
    Field(3, "description"),
    Field(4, "tags", "string", "repeated"),
    Field(5, "examples", "string", "repeated"),
    Field(6, "input_modes", "string", "repeated"),
    Field(7, "output_modes", "string", "repeated"),
]
OAUTH_FLOW_FIELDS = [
    Field(1, "authorization_code", "AuthorizationCodeOAuthFlow", oneof="flow"),
    Field(2, "client_credentials", "ClientCredentialsOAuthFlow", oneof="flow"),
    Field(3, "implicit", "ImplicitOAuthFlow", oneof="flow"),
    Field(4, "password", "PasswordOAuthFlow", oneof="flow"),
]
AUTHORIZATION_CODE_FIELDS = [
    Field(1, "authorization_url"),
    Field(2, "token_url"),
    Field(3, "refresh_url"),
    Field(4, "scopes", "string", "map"),
]
