"""All the state behind the page: the connection, its task sessions, and the attachments of the draft."""

import asyncio

from a2a_async.client.urls import parse_url
from a2a_async.errors import InvalidParamsError
from a2a_async.inspector.changes import ChangeFeed, FeedItem, Json
from a2a_async.inspector.connection import AgentConnection
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.session import TaskSession
from a2a_async.inspector.settings import ConnectionSettings
from a2a_async.model import Message, Part, generate_id
lazy from a2a_async.server.server import A2AServer

_MAX_REMEMBERED_MESSAGES = 1000


class Workspace(FeedItem):
    """The page is only a view of this, so a reload loses nothing."""

    def __init__(self, limits: InspectorLimits, local_servers: dict[str, A2AServer]) -> None:
        super().__init__(ChangeFeed())
        self.limits = limits
        self.sessions: dict[str, TaskSession] = {}
        self._local_servers = local_servers  # by URL
        self._connection: AgentConnection | None = None
        self._attachments: dict[str, Part] = {}
        self._deliveries: dict[str, tuple[TaskSession, asyncio.Future[str | None]]] = {}  # by message id
        self._connect_lock = asyncio.Lock()
        self.publish_change()

    @property
    def connection(self) -> AgentConnection:
        """The current connection. Raises InvalidParamsError if there is none."""
        if self._connection is None:
            raise InvalidParamsError("Connect to an agent first")
        return self._connection

    @property
    def local_server(self) -> A2AServer | None:
        """The connected agent's server, if it runs in this process."""
        return self._local_servers.get(self._connection.url) if self._connection else None

    async def connect_agent(self, settings: ConnectionSettings, *, keep_credentials: bool = False) -> None:
        """Replace the connection. Sessions continue if the URL is unchanged, and are otherwise discarded.

        Raises:
            DiscoveryError: `settings.url` is not an HTTP URL.
        """
        parse_url(settings.url)
        async with self._connect_lock:
            previous = self._connection
            if previous and keep_credentials:
                settings = settings.inherit_credentials(previous.settings)
            self._connection = AgentConnection(settings, self.limits)
            try:
                if previous:
                    await self._migrate_sessions(previous)
                self.publish_change()
                await self._connection.load_card()
            finally:
                self.publish_change()

    async def close(self) -> None:
        """Close every stream and the client. The agent's tasks continue."""
        for session in self.sessions.values():
            await session.stop_consumer()
        if self._connection:
            await self._connection.client.aclose()

    def get_session(self, session_id: str) -> TaskSession:
        """Return a session. Raises LookupError if it was evicted."""
        if session_id not in self.sessions:
            raise LookupError(f"The task is not among the last max_sessions ({self.limits.max_sessions})")
        return self.sessions[session_id]

    def add_attachment(self, part: Part) -> str:
        """Keep `part` for a later message, evicting the oldest beyond `max_attachments`, and return its id."""
        attachment_id = generate_id()
        self._attachments[attachment_id] = part
        _evict_oldest(self._attachments, self.limits.max_attachments)
        return attachment_id

    def get_attachment(self, attachment_id: str) -> Part:
        """Return an attachment. Raises LookupError if it was evicted."""
        if attachment_id not in self._attachments:
            raise LookupError(f"An attachment is not among the last max_attachments ({self.limits.max_attachments})")
        return self._attachments[attachment_id]

    def send_message(
        self, message: Message, conversation_id: str, session_id: str | None
    ) -> tuple[TaskSession, asyncio.Future[str | None]]:
        """Send `message` to the task of `session_id`, or as a new task of `conversation_id`.

        A repeated message id sends nothing, so the page may retry a request whose response it did not receive.

        Returns:
            The session, and the future of `TaskSession.send_message`.
        """
        if message.message_id not in self._deliveries:
            session = self.get_session(session_id) if session_id else self._create_session(conversation_id)
            self._deliveries[message.message_id] = (session, session.send_message(message))
            _evict_oldest(self._deliveries, _MAX_REMEMBERED_MESSAGES)
        return self._deliveries[message.message_id]

    async def open_task(self, task_id: str) -> TaskSession:
        """Return the session of `task_id`, subscribing to the task if there is none.

        Raises:
            A2AError: The agent does not have the task, or cannot be reached.
        """
        if session := self._find_session(task_id):
            if not session.is_streaming and not session.state.terminal:
                session.resume_stream()
            return session
        task = await self.connection.client.get_task_status(self.connection.url, task_id, history_length=0)
        if session := self._find_session(task_id):  # A concurrent request opened it.
            return session
        related = (other for other in self.sessions.values() if task.context_id and other.context_id == task.context_id)
        session = self._create_session(next((other.conversation_id for other in related), generate_id()))
        session.task_id = task_id
        session.resume_stream()
        return session

    async def to_json(self, since: int) -> Json:
        return {
            "type": "workspace",
            "connection": self._connection and self._connection.to_json(),
            "isConnecting": self._connect_lock.locked(),
            "hasSteps": self.local_server is not None,
            "sessionIds": list(self.sessions),
        }

    def _find_session(self, task_id: str) -> TaskSession | None:
        return next((session for session in self.sessions.values() if session.task_id == task_id), None)

    def _create_session(self, conversation_id: str) -> TaskSession:
        if len(self.sessions) >= self.limits.max_sessions:
            idle_session = next((session for session in self.sessions.values() if not session.is_streaming), None)
            if idle_session is None:
                raise InvalidParamsError(f"max_sessions ({self.limits.max_sessions}) tasks are already streaming")
            self._discard_session(idle_session)
        session = TaskSession(self.feed, self.connection, self.limits, conversation_id)
        for other in self.sessions.values():
            if other.conversation_id == conversation_id:
                session.context_id = other.context_id or session.context_id
        self.sessions[session.id] = session
        self.publish_change()
        return session

    def _discard_session(self, session: TaskSession) -> None:
        del self.sessions[session.id]
        self._deliveries = {key: value for key, value in self._deliveries.items() if value[0] is not session}
        for item in (session, *session.transcript.blocks):
            self.feed.discard(item)

    async def _migrate_sessions(self, previous: AgentConnection) -> None:
        is_same_agent = previous.url == self.connection.url
        for session in list(self.sessions.values()):
            session.connection = self.connection
            if not is_same_agent:
                await session.stop_consumer()
                self._discard_session(session)
            elif session.task_id and not session.state.inactive:
                session.resume_stream()
        await previous.client.aclose()


def _evict_oldest[T](entries: dict[str, T], max_count: int) -> None:
    if len(entries) > max_count:
        del entries[next(iter(entries))]
