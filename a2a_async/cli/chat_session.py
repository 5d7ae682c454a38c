"""The read-send-print loop of `a2a-async chat`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from a2a_async import SendOptions, Task, TaskNotCancelableError
from a2a_async.cli.connection import AgentConnection
from a2a_async.cli.exit_codes import ExitCode, get_exit_code, report_error
from a2a_async.cli.output.escaping import print_notice, to_single_line
from a2a_async.cli.prompt import is_stdin_terminal, read_line
from a2a_async.cli.task_watcher import OutputOptions, TaskWatcher, TurnResult
from a2a_async.errors import A2AError, InvalidParamsError


class ChatSession:
    """Sends each line as a new task of one conversation, or as the answer to a paused task."""

    def __init__(
        self, connection: AgentConnection, skill: str | None, context_id: str | None, output_directory: Path | None
    ) -> None:
        self._connection = connection
        self._skill = skill
        self._context_id = context_id
        self._watcher = TaskWatcher(connection, OutputOptions(output_directory=output_directory))
        self._paused_task: Task | None = None
        self._is_interactive = is_stdin_terminal()

    def run(self) -> ExitCode:
        """Chat until the input ends. A piped script stops at the first message that fails."""
        card = self._connection.run_with_client(lambda client: client.discover(self._connection.url))
        if self._is_interactive:
            name = to_single_line(card.name, 100)
            print_notice(f"Chatting with {name}. /new starts another conversation; Ctrl-D leaves.", dim=True)
        try:
            return self._watcher.adjust_exit_code(self._process_lines())
        finally:
            self._print_continuation()

    def _process_lines(self) -> ExitCode:
        while (line := read_line()) is not None and line.strip() != "/exit":
            if line.strip() == "/new":
                self._print_continuation()
                self._context_id = None
                self._paused_task = None
                continue
            exit_code = self._send_line(line)
            is_fatal = exit_code is ExitCode.TERMINATED or not self._is_interactive
            if is_fatal and exit_code not in (ExitCode.OK, ExitCode.PAUSED):
                return exit_code
        return ExitCode.PAUSED if self._paused_task else ExitCode.OK

    def _send_line(self, line: str) -> ExitCode:
        options = SendOptions(context_id=self._context_id)
        if self._paused_task:
            options["task_id"] = self._paused_task.id
        else:
            options["skill"] = self._skill
        result = self._watcher.watch_turn(partial(self._watcher.open_message_stream, line, options))
        self._context_id = result.task.context_id or self._context_id
        if result.stop_code is None:
            return self._finish_turn(result.task)
        return self._abandon_turn(result, result.stop_code)

    def _finish_turn(self, task: Task) -> ExitCode:
        self._paused_task = task if task.state.paused else None
        if not self._watcher.save_files(task):
            return ExitCode.LOCAL_ERROR
        self._watcher.print_outcome(task)
        return get_exit_code(task.state)

    def _abandon_turn(self, result: TurnResult, stop_code: ExitCode) -> ExitCode:
        if not isinstance(result.error, InvalidParamsError):  # After an invalid answer the question is still open.
            self._paused_task = None
        if stop_code is ExitCode.INTERRUPTED and result.task.id:
            self._cancel_task(result.task)
            return stop_code
        return self._watcher.report_stop(result, stop_code)

    def _cancel_task(self, task: Task) -> None:
        try:
            with suppress(TaskNotCancelableError):  # It has just ended.
                self._connection.run_with_client(lambda client: client.cancel_task(self._connection.url, task.id))
                print_notice("Canceled.", dim=True)
        except A2AError as error:
            report_error(error)

    def _print_continuation(self) -> None:
        if self._paused_task:
            self._watcher.print_answer_commands(self._paused_task)
        if self._context_id and self._is_interactive:
            command = self._connection.format_command("chat", context=self._context_id, skill=self._skill)
            print_notice(f"Continue:  {command}", dim=True)
