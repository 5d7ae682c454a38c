"""The command on a terminal."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from a2a_async import InputRequired
from a2a_async.testing import FlakyProxy, serve
from tests.cli.sample_agent import CONTROL_SEQUENCES, ESCAPED_SEQUENCES
from tests.support import require_dependency

SHOW_CURSOR = b"\x1b[?25h"
HIDE_CURSOR = b"\x1b[?25l"


def test_progress_shows_and_ctrl_c_detaches(run_cli, start_in_terminal, server_url):
    session = start_in_terminal("send", server_url, "-s", "gated", "x")
    for text in ("mid", "50%", "halfway there"):
        session.expect(text)
    session.process.send_signal(signal.SIGINT)
    assert session.wait() == 130
    assert session.output.rfind(SHOW_CURSOR) > session.output.rfind(HIDE_CURSOR) >= 0
    task = session.output.split()[-1].decode()
    assert run_cli("status", server_url, task).out == "working\n"


def test_a_lost_connection_shows(start_in_terminal, background_loop, server_url, release_skill):
    proxy = background_loop.enter_context(FlakyProxy(server_url))
    session = start_in_terminal("send", proxy.url, "-s", "gated", "x")
    session.expect("mid")
    proxy.down = True
    background_loop.loop.call_soon_threadsafe(proxy.cut)
    session.expect("connection lost")
    proxy.down = False
    release_skill()
    session.expect("middle")
    assert session.wait() == 0


def test_a_question_is_asked_until_it_is_answered(start_in_terminal, server_url):
    with Path("answer").open("wb") as answer:
        session = start_in_terminal("send", server_url, "-s", "ask", "Deploy?", stdout=answer)
    session.expect("Deploy?\r\n> ")
    session.send_keys("\n")
    session.expect("> ")
    session.send_keys("yes\n")
    assert (session.wait(), Path("answer").read_text()) == (0, "planned\ndeployed\n")


def test_ctrl_d_leaves_the_task_waiting(start_in_terminal, server_url):
    session = start_in_terminal("send", server_url, "-s", "ask", "Deploy?")
    session.expect("> ")
    session.send_keys("\x04")
    session.expect("Answer:  a2a-async send")
    assert session.wait() == 3


def test_no_input_does_not_prompt(start_in_terminal, server_url):
    assert start_in_terminal("send", server_url, "-s", "ask", "Deploy?", "--no-input").wait() == 3


@pytest.mark.parametrize("command", ["card", "watch", "status", "list"])
def test_an_agent_cannot_write_escapes_or_markup(
    run_cli, start_in_terminal, background_loop, agent, monkeypatch, command
):
    @agent.skill(description=CONTROL_SEQUENCES)
    async def send_controls(task):
        await task.progress(CONTROL_SEQUENCES, 100)
        await task.write(CONTROL_SEQUENCES + "\rover")
        await task.write("named", name=CONTROL_SEQUENCES)
        return InputRequired(CONTROL_SEQUENCES)

    monkeypatch.setenv("COLUMNS", "200")
    context_id = str(uuid.uuid4())
    url = background_loop.enter_context(serve(agent)).url
    task = run_cli("send", url, "-s", "send_controls", CONTROL_SEQUENCES, "-c", context_id).get_suggested_command(
        "Cancel"
    )[-1]
    arguments = {"card": [], "watch": [task, "--no-input"], "status": [task], "list": ["-c", context_id]}
    session = start_in_terminal(command, url, *arguments[command])
    session.wait()
    output = session.output.decode()
    assert ESCAPED_SEQUENCES in output
    assert not any(text in output for text in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\rover"))


def capture_screen(arguments):
    """Run the command in a 60 x 10 tmux window, and return the lines of its screen and scrollback."""
    require_dependency(shutil.which("tmux"), "tmux")

    def run_tmux(*tmux_arguments):
        # An explicit environment omits the COLUMNS that readline sets without updating os.environ.
        return subprocess.check_output(["tmux", "-u", "-S", "s", *tmux_arguments], env=os.environ)

    script = f"echo '$'; '{sys.executable}' -m a2a_async.cli {arguments}; tmux -S s wait -S done; cat"
    run_tmux("-f", "/dev/null", "new", "-d", "-x", "60", "-y", "10", script)
    try:
        run_tmux("wait", "done")
        screen = run_tmux("capture-pane", "-p", "-J", "-S", "-").decode()
    finally:
        run_tmux("kill-server")
    return [line.rstrip() for line in screen.rstrip().splitlines() if not line.startswith("Task ")]


def test_the_screen_ends_with_the_answer_and_no_progress_bar(server_url, agent):
    line = "".join(f"{number}日本" for number in range(300))  # more than one screen

    @agent.skill
    async def write_long_line(task):
        for start in range(0, len(line), 100):
            await task.progress("busy", 10)
            await task.write(line[start : start + 100])
            await asyncio.sleep(0.04)  # so that frames are drawn in mid-line
        await task.write("\nend")

    assert capture_screen(f"send {server_url} -s write_long_line x") == ["$", line, "end"]


@pytest.fixture
def add_replacing_skill(agent):
    def add_skill(first_text, second_text):
        @agent.skill
        async def replace(task):
            await task.write(first_text)
            await task.add_artifact("another artifact")
            await asyncio.sleep(0.3)  # several frames
            await task.add_artifact(second_text, artifact_id=task.artifacts[0].artifact_id)

    return add_skill


@pytest.mark.parametrize("flags", ["", "--quiet"])
def test_replaced_text_is_erased(server_url, add_replacing_skill, flags):
    common_lines = [f"line {number}" for number in range(20)]  # more than one screen
    add_replacing_skill("\n".join([*common_lines, "日本" * 40, "draft"]), "\n".join([*common_lines, "final"]))
    assert capture_screen(f"send {server_url} -s replace x {flags}") == [
        "$",
        *common_lines,
        "final",
        "another artifact",
    ]


def test_replaced_text_that_has_scrolled_off_the_screen_is_reported(
    start_in_terminal, server_url, agent, release_skill, monkeypatch
):
    monkeypatch.setenv("LINES", "10")
    session = start_in_terminal("send", server_url, "-s", "revise", "-d", json.dumps(["draft\n" * 20 + "end", "final"]))
    session.expect("end")
    release_skill()
    session.expect("The agent replaced text")
    session.expect("final")
    assert session.wait() == 0
