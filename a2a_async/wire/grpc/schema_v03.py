"""The protobuf schema of A2A 0.3, with the fields that a2a-sdk 0.3 has added to it.

`history_length` is `optional` here and not in the specification. That is wire-compatible, and lets a caller ask for 0.
"""

from a2a_async.wire import operations as ops
from a2a_async.wire.grpc import schema_shared as shared
from a2a_async.wire.grpc import schema_v1
from a2a_async.wire.grpc.descriptors import STRUCT, TIMESTAMP, Field, Method

PACKAGE = "a2a.v1"

ENUMS = {name: [item.replace("CANCELED", "CANCELLED") for item in items] for name, items in schema_v1.ENUMS.items()}

MESSAGES = {
    **shared.SHARED_MESSAGES,
    "TaskStatus": [
        Field(1, "state", "TaskState"),
        Field(2, "update", "Message", json_name="message"),
        Field(3, "timestamp", TIMESTAMP),
    ],
    "Part": [
        Field(1, "text", oneof="part"),
        Field(2, "file", "FilePart", oneof="part"),
        Field(3, "data", "DataPart", oneof="part"),
        Field(4, "metadata", STRUCT),
    ],
    "FilePart": [
        Field(1, "file_with_uri", oneof="file"),
        Field(2, "file_with_bytes", "bytes", oneof="file"),
        Field(3, "mime_type"),
        Field(4, "name"),
    ],
    "DataPart": [Field(1, "data", STRUCT)],
    "Message": [*shared.MESSAGE_FIELDS, Field(5, "content", "Part", "repeated")],
    "Artifact": [
        Field(1, "artifact_id"),
        Field(3, "name"),
        Field(4, "description"),
        Field(5, "parts", "Part", "repeated"),
        Field(6, "metadata", STRUCT),
        Field(7, "extensions", "string", "repeated"),
    ],
    "TaskStatusUpdateEvent": [
        Field(1, "task_id"),
        Field(2, "context_id"),
        Field(3, "status", "TaskStatus"),
        Field(4, "final", "bool"),
        Field(5, "metadata", STRUCT),
    ],
    "AuthenticationInfo": [Field(1, "schemes", "string", "repeated"), Field(2, "credentials")],
    "PushNotificationConfig": [
        Field(1, "id"),
        Field(2, "url"),
        Field(3, "token"),
        Field(4, "authentication", "AuthenticationInfo"),
    ],
    "TaskPushNotificationConfig": [Field(1, "name"), Field(2, "push_notification_config", "PushNotificationConfig")],
    "AgentInterface": [Field(1, "url"), Field(2, "transport")],
    "AgentCard": [
        *shared.CARD_FIELDS,
        Field(3, "url"),
        Field(6, "documentation_url"),
        Field(9, "security", "Security", "repeated"),
        Field(13, "supports_authenticated_extended_card", "bool"),
        Field(14, "preferred_transport"),
        Field(15, "additional_interfaces", "AgentInterface", "repeated"),
        Field(16, "protocol_version"),
        Field(17, "signatures", "AgentCardSignature", "repeated"),
        Field(18, "icon_url"),
    ],
    "AgentCapabilities": [
        Field(1, "streaming", "bool"),
        Field(2, "push_notifications", "bool"),
        Field(3, "extensions", "AgentExtension", "repeated"),
    ],
    "AgentSkill": [*shared.SKILL_FIELDS, Field(8, "security", "Security", "repeated")],
    "Security": [Field(1, "schemes", "StringList", "map")],
    "OAuthFlows": shared.OAUTH_FLOW_FIELDS,
    "AuthorizationCodeOAuthFlow": shared.AUTHORIZATION_CODE_FIELDS,
    "SendMessageConfiguration": [
        Field(1, "accepted_output_modes", "string", "repeated"),
        Field(2, "push_notification", "PushNotificationConfig"),
        Field(3, "history_length", "int32", "optional"),
        Field(4, "blocking", "bool"),
    ],
    "SendMessageRequest": [
        Field(1, "request", "Message", json_name="message"),
        Field(2, "configuration", "SendMessageConfiguration"),
        Field(3, "metadata", STRUCT),
    ],
    "SendMessageResponse": [
        Field(1, "task", "Task", oneof="payload"),
        Field(2, "msg", "Message", oneof="payload", json_name="message"),
    ],
    "StreamResponse": [
        Field(1, "task", "Task", oneof="payload"),
        Field(2, "msg", "Message", oneof="payload", json_name="message"),
        Field(3, "status_update", "TaskStatusUpdateEvent", oneof="payload"),
        Field(4, "artifact_update", "TaskArtifactUpdateEvent", oneof="payload"),
    ],
    "GetTaskRequest": [Field(1, "name"), Field(2, "history_length", "int32", "optional")],
    "CancelTaskRequest": [Field(1, "name")],
    "TaskSubscriptionRequest": [Field(1, "name")],
    "CreateTaskPushNotificationConfigRequest": [
        Field(1, "parent"),
        Field(2, "config_id"),
        Field(3, "config", "TaskPushNotificationConfig"),
    ],
    "GetTaskPushNotificationConfigRequest": [Field(1, "name")],
    "DeleteTaskPushNotificationConfigRequest": [Field(1, "name")],
    "ListTaskPushNotificationConfigRequest": [
        Field(1, "parent"),
        Field(2, "page_size", "int32"),
        Field(3, "page_token"),
    ],
    "ListTaskPushNotificationConfigResponse": [
        Field(1, "configs", "TaskPushNotificationConfig", "repeated"),
        Field(2, "next_page_token"),
    ],
    "GetAgentCardRequest": [],
}

METHODS = {operation: method for operation, method in schema_v1.METHODS.items() if operation is not ops.LIST}
METHODS[ops.SUBSCRIBE] = Method("TaskSubscription", "TaskSubscriptionRequest", "StreamResponse", is_streaming=True)
METHODS[ops.CREATE_WEBHOOK] = Method(
    "CreateTaskPushNotificationConfig", "CreateTaskPushNotificationConfigRequest", "TaskPushNotificationConfig"
)
METHODS[ops.LIST_WEBHOOKS] = Method(
    "ListTaskPushNotificationConfig", "ListTaskPushNotificationConfigRequest", "ListTaskPushNotificationConfigResponse"
)
METHODS[ops.GET_EXTENDED_CARD] = Method("GetAgentCard", "GetAgentCardRequest", "AgentCard")
