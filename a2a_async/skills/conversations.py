"""What the tasks of one context share."""

from dataclasses import dataclass, field
from typing import Any

from a2a_async.model import Message


@dataclass(slots=True, kw_only=True)
class Conversation:
    """The value of `async with task.open_conversation()`. It is private to the agent, caller and tenant.

    Attributes:
        key: An opaque string that is unique to the agent, caller, tenant and context id.
        messages: The user messages and answers of the earlier tasks that opened it, oldest first.
        saved: A private dict, stored when the block ends without an exception. It takes what `task.saved` takes.
        max_size: The maximum size of `saved`, in bytes of JSON.
        is_cleared: Whether `clear` has been called.
    """

    key: str
    messages: list[Message]
    saved: dict[Any, Any]
    max_size: int
    is_cleared: bool = field(default=False, init=False)

    def clear(self) -> None:
        """Delete the earlier messages and the saved values, when the block ends."""
        self.messages.clear()
        self.saved.clear()
        self.is_cleared = True
