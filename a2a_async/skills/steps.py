"""The methods of TaskContext for durable skills and delegation, and what they need from the server."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Unpack, overload

from a2a_async.concurrency import await_if_needed
from a2a_async.file_source import FileSource
from a2a_async.model import AgentCard, Message, Part, Task, TaskState
from a2a_async.skills.conversations import Conversation

if TYPE_CHECKING:
    from a2a_async.client.client import A2AClient
    from a2a_async.client.options import SendOptions
    from a2a_async.client.retry import Retry

is_ordered_status = ContextVar("is_ordered_status", default=False)
"""Marks the statuses that form one sequence, such as a model's response. If a replay's differs, it is sent whole."""

step_key_error = ContextVar("step_key_error", default="")
"""Why `step_key` is no idempotency key in this context, if it is not."""


@dataclass(slots=True)
class StepCall:
    """The arguments of `run_step`."""

    function: Callable[..., Any]
    args: tuple[object, ...]
    name: str
    retry: Retry | int | None
    timeout: float | None
    at_most_once: bool

    @property
    def all_args(self) -> tuple[object, ...]:
        """The arguments that a replay compares, including those that `functools.partial` has bound."""
        if isinstance(self.function, partial):
            keywords = [item for pair in sorted(self.function.keywords.items()) for item in pair]
            return (*self.function.args, *self.args, *keywords)
        return self.args

    async def run_attempt(self) -> object:
        if self.timeout is None:
            return await self._call_function()
        try:
            async with asyncio.timeout(self.timeout) as timeout:
                return await self._call_function()
        except TimeoutError:
            if not timeout.expired():
                raise
            raise TimeoutError(f"The step {self.name!r} exceeded its timeout ({self.timeout} s)") from None

    async def _call_function(self) -> object:
        if inspect.iscoroutinefunction(self.function):
            return await self.function(*self.args)
        return await await_if_needed(await asyncio.to_thread(self.function, *self.args))


class DelegateCall(NamedTuple):
    """The arguments of `delegate`."""

    agent: str | AgentCard
    content: object
    forward_output: bool
    client: A2AClient | None
    options: dict[str, Any]


class TaskRuntime(Protocol):
    """The server's side of the methods of TaskContext that add no output."""

    durable: bool

    @property
    def step_key(self) -> str | None: ...

    async def run_step(self, call: StepCall) -> Any: ...

    async def record_call[T](
        self, name: str, args: Sequence[object], function: Callable[[], Awaitable[T]], *, interruptible: bool = False
    ) -> T:
        """Await `function()`: as a step at the top level of a durable skill, and directly anywhere else."""

    async def request_answer(self, state: TaskState, content: object, schema: Any, timeout: float | None) -> Any: ...

    async def sleep(self, seconds: float) -> None: ...

    async def delegate(self, call: DelegateCall) -> Task: ...

    def open_conversation(self) -> AbstractAsyncContextManager[Conversation]: ...

    async def store_file(self, source: FileSource) -> Part: ...

    def read_stored_file(self, url: str) -> AsyncGenerator[bytes]: ...

    def get_new_messages(self) -> list[Message]: ...

    async def wait_for_message(self, timeout: float | None) -> Message: ...


class StepMethods:
    """A base class of TaskContext. docs/durable-skills.md has the rules of replay."""

    _runtime: TaskRuntime

    @property
    def durable(self) -> bool:
        """Whether the skill is durable."""
        return self._runtime.durable

    @property
    def step_key(self) -> str:
        """The current step's idempotency key, which is equal in every attempt. Outside a step, it raises TypeError."""
        if (key := self._runtime.step_key) is None:
            raise TypeError("task.step_key exists only inside a function that task.run_step() is running")
        if error := step_key_error.get():
            raise TypeError(error)
        return key

    @overload
    async def run_step[*Args, T](
        self,
        function: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        name: str | None = None,
        retry: Retry | int | None = None,
        timeout: float | None = None,
        at_most_once: bool = False,
    ) -> T: ...

    @overload
    async def run_step[*Args, T](
        self,
        function: Callable[[*Args], T],
        *args: *Args,
        name: str | None = None,
        retry: Retry | int | None = None,
        timeout: float | None = None,
        at_most_once: bool = False,
    ) -> T: ...

    async def run_step[*Args](
        self,
        function: Callable[[*Args], Any],
        *args: *Args,
        name: str | None = None,
        retry: Retry | int | None = None,
        timeout: float | None = None,
        at_most_once: bool = False,
    ) -> Any:
        """Call `function(*args)` and store its result or exception. A replay gets that without calling it again.

        Args:
            function: An async function, or a synchronous one, which runs in a thread. Its return annotation
                decodes a result that is not of built-in types.
            *args: Its arguments. A replay compares those that have a JSON form.
            name: Identifies the step. The default is the function's qualified name.
            retry: A Retry, or a number of retries, for any exception.
            timeout: The seconds after which an attempt raises TimeoutError.
            at_most_once: Whether an interrupted step raises StepInterruptedError instead of running again.

        Raises:
            TypeError: The skill is not durable, or the call is inside another step.
            ValueError: `timeout` is not finite, or `at_most_once` is combined with `retry`.
            EncodingError: The result cannot be stored.
            ReplayMismatchError: A replay passed other arguments.
        """
        if not callable(function):
            if inspect.iscoroutine(function):
                function.close()
            raise TypeError(f"run_step() takes a function and its arguments, not a {type(function).__name__}")
        if at_most_once and retry:
            raise ValueError("A step with at_most_once=True cannot have retry=")
        _check_duration("timeout", timeout)
        call = StepCall(function, args, name or _get_function_name(function), retry, timeout, at_most_once)
        return await self._runtime.run_step(call)

    @overload
    async def request_input(self, question: object, schema: None = None, timeout: float | None = None) -> Message: ...

    @overload
    async def request_input[T](self, question: object, schema: type[T], timeout: float | None = None) -> T: ...

    async def request_input(self, question: object, schema: Any = None, timeout: float | None = None) -> Any:
        """Pause the task with `question`, and return the caller's Message.

        Args:
            question: Text, a JSON value or parts.
            schema: A type. The result is then the validated value, and an invalid answer is rejected.
            timeout: The seconds to wait for the answer.

        Raises:
            TimeoutError: No answer arrived within `timeout`.
            TypeError: The skill is not durable, or the call is inside a step.
        """
        _check_duration("timeout", timeout)
        return await self._runtime.request_answer(TaskState.INPUT_REQUIRED, question, schema, timeout)

    async def request_auth(self, request: object, timeout: float | None = None) -> Message:
        """Pause the task as `auth-required` with `request`, and return the caller's next Message.

        `timeout` and the exceptions are as for `request_input`.
        """
        _check_duration("timeout", timeout)
        message: Message = await self._runtime.request_answer(TaskState.AUTH_REQUIRED, request, None, timeout)
        return message

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, on a stored timer. Raises TypeError in an ordinary skill or inside a step."""
        _check_duration("seconds", seconds)
        await self._runtime.sleep(seconds)

    async def delegate(
        self,
        agent: str | AgentCard,
        content: object,
        *,
        forward_output: bool = False,
        client: A2AClient | None = None,
        **send_options: Unpack[SendOptions],
    ) -> Task:
        """Run a child task on another A2A agent, and return it. Cancelling this task cancels the child.

        In a durable skill, a replay reattaches to the same child, and the child's questions become this task's.
        Elsewhere, and inside a step, a child that pauses is returned.

        Args:
            agent: The agent's URL or card.
            content: The message, as for `A2AClient.run_task`.
            forward_output: Whether the child's artifacts are streamed as this task's.
            client: The client to use, such as one with credentials.
            **send_options: The keyword arguments of `A2AClient.run_task`.

        Raises:
            TaskFailedError: The child failed, was rejected or was canceled.
            StepInterruptedError: A crash interrupted the send, and the agent does not support idempotency keys.
        """
        return await self._runtime.delegate(DelegateCall(agent, content, forward_output, client, dict(send_options)))


def unwrap_partial(function: Callable[..., object]) -> Callable[..., object]:
    """Return the function that `function` calls, if it is a `functools.partial`, or else `function`."""
    return unwrap_partial(function.func) if isinstance(function, partial) else function


def _get_function_name(function: Callable[..., object]) -> str:
    function = unwrap_partial(function)
    return getattr(function, "__qualname__", None) or type(function).__qualname__


def _check_duration(name: str, seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and isfinite(seconds)):
        raise ValueError(f"{name} must be a finite number of seconds, not {seconds!r}")
