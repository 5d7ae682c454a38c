"""The protobuf schema of A2A 1.0."""

from typing import Any

from a2a_async.model import Role, TaskState
from a2a_async.wire import operations as ops
from a2a_async.wire.grpc import schema_shared as shared
from a2a_async.wire.grpc.descriptors import EMPTY, STRUCT, TIMESTAMP, VALUE, Field, Method

PACKAGE = "lf.a2a.v1"

ENUMS = {"TaskState": [state.value for state in TaskState], "Role": [role.value for role in Role]}

MESSAGES = {
    **shared.SHARED_MESSAGES,
    "TaskStatus": [Field(1, "state", "TaskState"), Field(2, "message", "Message"), Field(3, "timestamp", TIMESTAMP)],
    "Part": [
        Field(1, "text", oneof="content"),
        Field(2, "raw", "bytes", oneof="content"),
        Field(3, "url", oneof="content"),
        Field(4, "data", VALUE, oneof="content"),
        Field(5, "metadata", STRUCT),
        Field(6, "filename"),
        Field(7, "media_type"),
    ],
    "Message": [
        *shared.MESSAGE_FIELDS,
        Field(5, "parts", "Part", "repeated"),
        Field(8, "reference_task_ids", "string", "repeated"),
    ],
    "Artifact": [
        Field(1, "artifact_id"),
        Field(2, "name"),
        Field(3, "description"),
        Field(4, "parts", "Part", "repeated"),
        Field(5, "metadata", STRUCT),
        Field(6, "extensions", "string", "repeated"),
    ],
    "TaskStatusUpdateEvent": [
        Field(1, "task_id"),
        Field(2, "context_id"),
        Field(3, "status", "TaskStatus"),
        Field(4, "metadata", STRUCT),
    ],
    "AuthenticationInfo": [Field(1, "scheme"), Field(2, "credentials")],
    "TaskPushNotificationConfig": [
        Field(1, "tenant"),
        Field(2, "id"),
        Field(3, "task_id"),
        Field(4, "url"),
        Field(5, "token"),
        Field(6, "authentication", "AuthenticationInfo"),
    ],
    "AgentInterface": [Field(1, "url"), Field(2, "protocol_binding"), Field(3, "tenant"), Field(4, "protocol_version")],
    "AgentCard": [
        *shared.CARD_FIELDS,
        Field(3, "supported_interfaces", "AgentInterface", "repeated"),
        Field(6, "documentation_url", "string", "optional"),
        Field(9, "security_requirements", "SecurityRequirement", "repeated"),
        Field(13, "signatures", "AgentCardSignature", "repeated"),
        Field(14, "icon_url", "string", "optional"),
    ],
    "AgentCapabilities": [
        Field(1, "streaming", "bool", "optional"),
        Field(2, "push_notifications", "bool", "optional"),
        Field(3, "extensions", "AgentExtension", "repeated"),
        Field(4, "extended_agent_card", "bool", "optional"),
    ],
    "AgentSkill": [*shared.SKILL_FIELDS, Field(8, "security_requirements", "SecurityRequirement", "repeated")],
    "SecurityRequirement": [Field(1, "schemes", "StringList", "map")],
    "OAuthFlows": [*shared.OAUTH_FLOW_FIELDS, Field(5, "device_code", "DeviceCodeOAuthFlow", oneof="flow")],
    "AuthorizationCodeOAuthFlow": [*shared.AUTHORIZATION_CODE_FIELDS, Field(5, "pkce_required", "bool")],
    "DeviceCodeOAuthFlow": [
        Field(1, "device_authorization_url"),
        Field(2, "token_url"),
        Field(3, "refresh_url"),
        Field(4, "scopes", "string", "map"),
    ],
    "SendMessageConfiguration": [
        Field(1, "accepted_output_modes", "string", "repeated"),
        Field(2, "task_push_notification_config", "TaskPushNotificationConfig"),
        Field(3, "history_length", "int32", "optional"),
        Field(4, "return_immediately", "bool"),
    ],
    "SendMessageRequest": [
        Field(1, "tenant"),
        Field(2, "message", "Message"),
        Field(3, "configuration", "SendMessageConfiguration"),
        Field(4, "metadata", STRUCT),
    ],
    "SendMessageResponse": [Field(1, "task", "Task", oneof="payload"), Field(2, "message", "Message", oneof="payload")],
    "StreamResponse": [
        Field(1, "task", "Task", oneof="payload"),
        Field(2, "message", "Message", oneof="payload"),
        Field(3, "status_update", "TaskStatusUpdateEvent", oneof="payload"),
        Field(4, "artifact_update", "TaskArtifactUpdateEvent", oneof="payload"),
    ],
    "GetTaskRequest": [Field(1, "tenant"), Field(2, "id"), Field(3, "history_length", "int32", "optional")],
    "ListTasksRequest": [
        Field(1, "tenant"),
        Field(2, "context_id"),
        Field(3, "status", "TaskState"),
        Field(4, "page_size", "int32", "optional"),
        Field(5, "page_token"),
        Field(6, "history_length", "int32", "optional"),
        Field(7, "status_timestamp_after", TIMESTAMP),
        Field(8, "include_artifacts", "bool", "optional"),
    ],
    "ListTasksResponse": [
        Field(1, "tasks", "Task", "repeated"),
        Field(2, "next_page_token"),
        Field(3, "page_size", "int32"),
        Field(4, "total_size", "int32"),
    ],
    "CancelTaskRequest": [Field(1, "tenant"), Field(2, "id"), Field(3, "metadata", STRUCT)],
    "SubscribeToTaskRequest": [Field(1, "tenant"), Field(2, "id")],
    "GetTaskPushNotificationConfigRequest": [Field(1, "tenant"), Field(2, "task_id"), Field(3, "id")],
    "DeleteTaskPushNotificationConfigRequest": [Field(1, "tenant"), Field(2, "task_id"), Field(3, "id")],
    "ListTaskPushNotificationConfigsRequest": [
        Field(1, "task_id"),
        Field(2, "page_size", "int32"),
        Field(3, "page_token"),
        Field(4, "tenant"),
    ],
    "ListTaskPushNotificationConfigsResponse": [
        Field(1, "configs", "TaskPushNotificationConfig", "repeated"),
        Field(2, "next_page_token"),
    ],
    "GetExtendedAgentCardRequest": [Field(1, "tenant")],
}

_SIGNATURES: dict[ops.Operation[Any], tuple[str, str]] = {
    ops.SEND: ("SendMessageRequest", "SendMessageResponse"),
    ops.SEND_STREAMING: ("SendMessageRequest", "StreamResponse"),
    ops.SUBSCRIBE: ("SubscribeToTaskRequest", "StreamResponse"),
    ops.CANCEL: ("CancelTaskRequest", "Task"),
    ops.GET: ("GetTaskRequest", "Task"),
    ops.LIST: ("ListTasksRequest", "ListTasksResponse"),
    ops.CREATE_WEBHOOK: ("TaskPushNotificationConfig", "TaskPushNotificationConfig"),
    ops.GET_WEBHOOK: ("GetTaskPushNotificationConfigRequest", "TaskPushNotificationConfig"),
    ops.LIST_WEBHOOKS: ("ListTaskPushNotificationConfigsRequest", "ListTaskPushNotificationConfigsResponse"),
    ops.DELETE_WEBHOOK: ("DeleteTaskPushNotificationConfigRequest", EMPTY),
    ops.GET_EXTENDED_CARD: ("GetExtendedAgentCardRequest", "AgentCard"),
}
METHODS = {
    operation: Method(operation.method, request, response, operation.is_streaming)
    for operation, (request, response) in _SIGNATURES.items()
}
