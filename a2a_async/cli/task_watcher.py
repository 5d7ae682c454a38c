"""Follows a task: prints each turn, prompts for answers, and prints the commands that continue it."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
from msgspec import UNSET

from a2a_async import (
    A2AClient,
    A2AError,
    InternalError,
    InvalidParamsError,
    Role,
    SendOptions,
    StreamInterruptedError,
    Task,
    TaskState,
    TaskStream,
)
from a2a_async.cli.connection import AgentConnection
from a2a_async.cli.exit_codes import ExitCode, get_exit_code, report_error
from a2a_async.cli.output.answer_printer import AnswerPrinter, JsonPrinter
from a2a_async.cli.output.escaping import escape_for_terminal, format_json, print_notice, to_single_line
from a2a_async.cli.output.file_saving import FileCollector
from a2a_async.cli.output.resume_token import OutputPosition, join_resume_token
from a2a_async.cli.output.schema_text import describe_schema
from a2a_async.cli.output.screen import Screen, open_screen
from a2a_async.cli.prompt import is_stdin_terminal, read_line
from a2a_async.cli.signals import StopSignals

type StreamOpener = Callable[[A2AClient], TaskStream]

_FRAME_INTERVAL = 1 / 30  # seconds


@dataclass(frozen=True)
class OutputOptions:
    """The output options of `send` and `watch`. `stream` is None if the user gave neither of its flags."""

    output_directory: Path | None = None
    as_json: bool = False
    raw: bool = False
    stream: bool | None = None
    no_input: bool = False
    quiet: bool = False


@dataclass(frozen=True)
class TurnResult:
    """How watching one turn ended.

    Attributes:
        task: The task as last seen. It is inactive unless `stop_code` is set.
        stop_code: The exit code, if a signal or `error` ended the stream early.
        resume_token: The value for `--resume`.
    """

    task: Task
    stop_code: ExitCode | None
    error: A2AError | None
    resume_token: str | None


class TaskWatcher:
    """Prints tasks for `send`, `watch` and `chat`."""

    def __init__(self, connection: AgentConnection, options: OutputOptions) -> None:
        self._connection = connection
        self._options = options
        self._files = FileCollector(connection, options.output_directory, quiet=options.quiet)
        self._has_stale_output = False
        self._needs_card = not (connection.protocol and connection.endpoint)  # Together they replace the card.

    def open_message_stream(self, content: object, options: SendOptions, client: A2AClient) -> TaskStream:
        """Send `content`, and return the stream of the turn that it starts."""
        all_options: SendOptions = {**options, **self._connection.call_options}
        return client.stream_message(self._connection.url, content, **all_options)

    def open_task_stream(self, task: Task | str, resume_token: str | None, client: A2AClient) -> TaskStream:
        """Return the stream of an existing task, or raise UsageError if `resume_token` is invalid."""
        try:
            return client.stream_task(
                self._connection.url, task, resume_token=resume_token, **self._connection.call_options
            )
        except InvalidParamsError as error:  # Raised before any request is sent.
            raise click.BadParameter(str(error), param_hint="--resume" if resume_token else "TASK") from None

    def print_reply(self, task: Task) -> ExitCode:
        """Print the `task` of a direct reply, which takes no request."""
        self._needs_card = False
        return self.watch_turns(partial(self.open_task_stream, task, None))

    def watch_turns(self, open_stream: StreamOpener, position: OutputPosition | None = None) -> ExitCode:
        """Print the turn that `open_stream` returns, then the turn of each answer that the user types."""
        while True:
            result = self.watch_turn(open_stream, position)
            if result.stop_code is not None:
                return self.report_stop(result, result.stop_code)
            task = result.task
            if not self.save_files(task):
                return ExitCode.LOCAL_ERROR
            self.print_outcome(task)
            self._print_ids(task)
            if (answer := self._prompt_for_answer(task)) is None:
                return self.adjust_exit_code(get_exit_code(task.state))
            options = SendOptions(task_id=task.id, context_id=task.context_id)
            open_stream = partial(self.open_message_stream, answer, options)
            position = None

    def adjust_exit_code(self, exit_code: ExitCode) -> ExitCode:
        """Return `exit_code`, unless it would let a program trust a pipe or a file that has replaced text."""
        is_trusted = exit_code in (ExitCode.OK, ExitCode.PAUSED)
        return ExitCode.REPLACED if is_trusted and self._has_stale_output else exit_code

    def watch_turn(self, open_stream: StreamOpener, position: OutputPosition | None = None) -> TurnResult:
        """Print one turn, continuing at `position`. A stream error is printed as well as returned."""
        return self._connection.run_with_client(partial(self._watch_turn, open_stream, position))

    async def _watch_turn(
        self, open_stream: StreamOpener, position: OutputPosition | None, client: A2AClient
    ) -> TurnResult:
        stream_error = None
        async with open_stream(client) as stream:
            screen = open_screen(raw=self._options.raw, quiet=self._options.quiet or self._options.as_json)
            printer = self._create_printer(screen, position)
            card_lookup = asyncio.create_task(self._apply_card(client, printer))
            try:
                with StopSignals() as signals, closing(screen):
                    await self._print_stream(stream, printer, signals)
            except A2AError as error:
                stream_error = error
            finally:
                card_lookup.cancel()
        if isinstance(printer, AnswerPrinter) and printer.has_stale_text and not screen.is_terminal:
            self._has_stale_output = True
        stop_code = report_error(stream_error) if stream_error else signals.exit_code
        resume_token = join_resume_token(printer.get_position(), stream.resume_token)
        return TurnResult(stream.task, stop_code, stream_error, resume_token)

    def _create_printer(self, screen: Screen, position: OutputPosition | None) -> AnswerPrinter | JsonPrinter:
        if self._options.as_json:
            return JsonPrinter(screen)
        saves_files = self._options.output_directory is not None
        return AnswerPrinter(screen, position, stream=self._options.stream, saves_files=saves_files)

    async def _apply_card(self, client: A2AClient, printer: AnswerPrinter | JsonPrinter) -> None:
        """Give `printer` the agent's card. The stream shares the request for it, and reports its errors."""
        if isinstance(printer, AnswerPrinter):
            connection = self._connection
            card = None
            if self._needs_card:
                with suppress(A2AError):
                    card = await client.discover(connection.url, **connection.call_options)
            printer.apply_card(card)

    async def _print_stream(
        self, stream: TaskStream, printer: AnswerPrinter | JsonPrinter, signals: StopSignals
    ) -> None:
        async def read_events() -> None:
            async for event in stream:
                printer.add_event(event)
                self._files.observe_event(event)

        reader = asyncio.create_task(read_events())
        try:
            while not (reader.done() or signals.exit_code):
                await asyncio.wait([reader], timeout=_FRAME_INTERVAL)
                printer.print_frame()
        finally:
            await stream.aclose()
            await asyncio.gather(reader, return_exceptions=True)
        printer.finish_turn(stream.task)
        reader.result()

    def save_files(self, task: Task) -> bool:
        """Save the files of an inactive task, or name the unsaved ones. Return False if one could not be saved."""
        command = self._connection.format_command("watch", task.id, output=".") if task.id else "--output"
        try:
            self._files.save_files(task)
        except OSError as error:
            report_error(error)
            print_notice(f"To save the files elsewhere, use: {command}")
            return False
        except A2AError as error:
            report_error(error)
            command = self._connection.format_command("watch", task.id, output=self._options.output_directory)
            print_notice(f"To download the files again, use: {command}")
            return False
        if not self._options.as_json and (description := self._files.describe_unsaved_files(task)):
            print_notice(f"Not saved: {description}. To save, use: {command}")
        return True

    def print_outcome(self, task: Task) -> None:
        """Print the question of a paused task, or the reason why a task did not complete."""
        task_id = to_single_line(task.id)
        if task.state.paused:
            requirement = "input" if task.state is TaskState.INPUT_REQUIRED else "authentication"
            print_notice(f"Task {task_id} is waiting for {requirement}:")
            print(escape_for_terminal(_format_question(task)), file=sys.stderr)
        elif task.state is not TaskState.COMPLETED:
            reason = f": {to_single_line(task.status.text)}" if task.status.text else ""
            print_notice(f"Task {task_id} {_describe_state(task.state)}{reason}")

    def print_answer_commands(self, task: Task) -> None:
        """Print the commands that answer or cancel a paused task."""
        command = self._connection.format_command("send", task=task.id, output=self._options.output_directory)
        print_notice(f"Answer:  {command} TEXT")
        print_notice(f"Cancel:  {self._connection.format_command('cancel', task.id)}")

    def report_stop(self, result: TurnResult, stop_code: ExitCode) -> ExitCode:
        """Print how to continue a turn that was stopped early, and return `stop_code`."""
        task = result.task
        has_started = task.state is not TaskState.UNSPECIFIED
        if result.error is None:
            self._print_detached(task)
        if has_started and isinstance(result.error, InternalError):
            print_notice(f"Status:  {self._connection.format_command('status', task.id)}")
        elif task.id and (has_started or isinstance(result.error, StreamInterruptedError | None)):
            self._print_resume_commands(task.id, result.resume_token)
        return stop_code

    def _print_detached(self, task: Task) -> None:
        if task.id:
            print_notice(f"Detached from task {to_single_line(task.id)}. It was not canceled.")
        else:
            command = self._connection.format_command("list")
            print_notice(f"Stopped before the agent answered. Look for a task with: {command}")

    def _print_resume_commands(self, task_id: str, resume_token: str | None) -> None:
        options = self._options
        flags = {"output": options.output_directory, "json": options.as_json, "raw": options.raw}
        flags |= {"stream": options.stream, "no-stream": options.stream is False}
        format_watch_command = partial(self._connection.format_command, "watch", task_id, **flags)
        print_notice(f"Watch:   {format_watch_command()}")
        if resume_token and (options.as_json or options.stream is not False):
            print_notice(f"Resume:  {format_watch_command(resume=resume_token)}")
        print_notice(f"Cancel:  {self._connection.format_command('cancel', task_id)}")
        if options.as_json:
            print(format_json({"detached": {"taskId": task_id, "resumeToken": resume_token}}))

    def _print_ids(self, task: Task) -> None:
        if (
            task.state is TaskState.COMPLETED
            and sys.stdout.isatty()
            and not (self._options.quiet or self._options.as_json)
        ):
            ids = {"Task": task.id, "context": task.context_id}
            print_notice(", ".join(f"{name} {to_single_line(value)}" for name, value in ids.items() if value), dim=True)

    def _prompt_for_answer(self, task: Task) -> str | None:
        can_prompt = (
            is_stdin_terminal() and sys.stderr.isatty() and not (self._options.no_input or self._options.as_json)
        )
        answer = None
        try:
            if can_prompt and task.state is TaskState.INPUT_REQUIRED:
                answer = read_line()
        finally:  # also after Ctrl-C
            if answer is None and task.state.paused:
                self.print_answer_commands(task)
        return answer


def _describe_state(state: TaskState) -> str:
    if state is TaskState.FAILED:
        return "failed"
    return f"was {state}" if state.terminal else f"is still {state}"


def _format_question_data(data: object) -> str:
    match data:
        case {"schema": dict(schema), **other_members} if not other_members:
            return "\n  ".join(["Answer with JSON:", *describe_schema(schema)])
    return format_json(data, indent=True)


def _format_question(task: Task) -> str:
    message = task.status.message or (task.history[-1] if task.history else None)
    lines = []
    if message and message.role is not Role.USER:
        lines += [message.text, *(part.url for part in message.parts)]
        lines += [_format_question_data(part.data) for part in message.parts if part.data is not UNSET]
    return "\n".join(filter(None, lines)).rstrip() or "(The agent did not say what it needs.)"
