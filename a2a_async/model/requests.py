"""The request and response types of the protocol's operations."""

from a2a_async.model.content import Message, Metadata, Model
from a2a_async.model.states import TaskState
from a2a_async.model.tasks import Task, Timestamp


class Request(Model, kw_only=True):
    """Base of the request types, and the request of an operation that has no other parameter."""

    tenant: str | None = None


class AuthenticationInfo(Model):
    """The `Authorization` header that an agent sends to a webhook."""

    scheme: str
    credentials: str | None = None

    def __repr__(self) -> str:
        return f"AuthenticationInfo(scheme={self.scheme!r})"


class TaskPushNotificationConfig(Request):
    """A webhook: the agent posts a task's events to `url`, and sends `token` to authenticate itself."""

    url: str
    token: str | None = None
    authentication: AuthenticationInfo | None = None
    id: str = ""
    task_id: str = ""

    def __repr__(self) -> str:
        return f"TaskPushNotificationConfig(url={self.url!r}, id={self.id!r}, task_id={self.task_id!r})"


class SendMessageConfiguration(Model):
    """The options of a sent message."""

    return_immediately: bool = False
    history_length: int | None = None
    accepted_output_modes: list[str] | None = None
    task_push_notification_config: TaskPushNotificationConfig | None = None


class SendMessageRequest(Request):
    """Starts a task or, if `message.task_id` is set, continues one."""

    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata | None = None


class GetTaskRequest(Request):
    """Fetches the task `id`, with its last `history_length` messages."""

    id: str
    history_length: int | None = None


class CancelTaskRequest(Request):
    """Cancels the task `id`."""

    id: str
    metadata: Metadata | None = None


class SubscribeToTaskRequest(Request):
    """Opens an event stream for the task `id`."""

    id: str


class ListTasksRequest(Request):
    """Fetches one page of the tasks that match all given filters."""

    context_id: str | None = None
    status: TaskState | None = None
    status_timestamp_after: Timestamp | None = None
    page_size: int | None = None
    page_token: str | None = None
    history_length: int | None = None
    include_artifacts: bool | None = None


class ListTasksResponse(Model):
    """One page of tasks. `next_page_token` is empty on the last page."""

    tasks: list[Task]
    next_page_token: str
    page_size: int
    total_size: int


class PushConfigRequest(Request):
    """Fetches or deletes the webhook `id` of the task `task_id`."""

    task_id: str
    id: str


class ListPushConfigsRequest(Request):
    """Fetches one page of the webhooks of the task `task_id`."""

    task_id: str
    page_size: int | None = None
    page_token: str | None = None


class ListPushConfigsResponse(Model):
    """One page of webhooks. `next_page_token` is empty on the last page."""

    configs: list[TaskPushNotificationConfig]
    next_page_token: str = ""


class Empty(Model):
    """The response of an operation that returns nothing."""
