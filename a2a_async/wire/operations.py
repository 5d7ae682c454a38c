"""The table of operations. The client and the server both use it, on every protocol."""

from dataclasses import dataclass
from typing import Any

from a2a_async.model import (
    AgentCard,
    CancelTaskRequest,
    Empty,
    GetTaskRequest,
    ListPushConfigsRequest,
    ListPushConfigsResponse,
    ListTasksRequest,
    ListTasksResponse,
    PushConfigRequest,
    Request,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
    TaskPushNotificationConfig,
)


@dataclass(frozen=True, eq=False)
class Operation[Reply]:
    """One operation: its JSON-RPC methods (1.0 and 0.3) and its routes (HTTP+JSON and plain)."""

    method: str
    request_type: type[Request]
    reply_type: type[Reply]
    rest_route: str
    v03_method: str | None = None
    plain_route: str | None = None
    is_streaming: bool = False
    is_repeatable: bool = False  # It only reads tasks, so a caller loses nothing if its reply is rejected.


_WEBHOOKS_PATH = "/tasks/{taskId}/pushNotificationConfigs"
_V03_WEBHOOK_PREFIX = "tasks/pushNotificationConfig"

# fmt: off
SEND = Operation(
    "SendMessage", SendMessageRequest, StreamResponse,
    "POST /message:send", "message/send", "POST /tasks")
SEND_STREAMING = Operation(
    "SendStreamingMessage", SendMessageRequest, StreamResponse,
    "POST /message:stream", "message/stream", is_streaming=True)
SUBSCRIBE = Operation(
    "SubscribeToTask", SubscribeToTaskRequest, StreamResponse,
    "GET /tasks/{id}:subscribe", "tasks/resubscribe", "GET /tasks/{id}/stream", is_streaming=True)
CANCEL = Operation(
    "CancelTask", CancelTaskRequest, Task,
    "POST /tasks/{id}:cancel", "tasks/cancel", "POST /tasks/{id}/cancel")
GET = Operation(
    "GetTask", GetTaskRequest, Task,
    "GET /tasks/{id}", "tasks/get", "GET /tasks/{id}", is_repeatable=True)
LIST = Operation(
    "ListTasks", ListTasksRequest, ListTasksResponse,
    "GET /tasks", is_repeatable=True)
CREATE_WEBHOOK = Operation(
    "CreateTaskPushNotificationConfig", TaskPushNotificationConfig, TaskPushNotificationConfig,
    f"POST {_WEBHOOKS_PATH}", f"{_V03_WEBHOOK_PREFIX}/set")
GET_WEBHOOK = Operation(
    "GetTaskPushNotificationConfig", PushConfigRequest, TaskPushNotificationConfig,
    f"GET {_WEBHOOKS_PATH}/{{id}}", f"{_V03_WEBHOOK_PREFIX}/get")
LIST_WEBHOOKS = Operation(
    "ListTaskPushNotificationConfigs", ListPushConfigsRequest, ListPushConfigsResponse,
    f"GET {_WEBHOOKS_PATH}", f"{_V03_WEBHOOK_PREFIX}/list")
DELETE_WEBHOOK = Operation(
    "DeleteTaskPushNotificationConfig", PushConfigRequest, Empty,
    f"DELETE {_WEBHOOKS_PATH}/{{id}}", f"{_V03_WEBHOOK_PREFIX}/delete")
GET_EXTENDED_CARD = Operation(
    "GetExtendedAgentCard", Request, AgentCard,
    "GET /extendedAgentCard", "agent/getAuthenticatedExtendedCard")

# `/tasks/{id}` also matches `/tasks/{id}:subscribe`, so the routes with a custom verb precede it.
OPERATIONS: tuple[Operation[Any], ...] = (
    SEND, SEND_STREAMING, SUBSCRIBE, CANCEL, GET, LIST,
    CREATE_WEBHOOK, GET_WEBHOOK, LIST_WEBHOOKS, DELETE_WEBHOOK, GET_EXTENDED_CARD,
)
# fmt: on
