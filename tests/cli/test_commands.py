"""`card`, `status`, `cancel` and `list`, and what all commands share."""

import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest

from a2a_async import ApiKeyAuth, BearerAuth
from a2a_async.testing import serve
from tests.cli.conftest import serve_frames
from tests.cli.sample_agent import CONTROL_SEQUENCES, ESCAPED_SEQUENCES
from tests.support import find_free_port

CONTEXT = str(uuid.uuid4())


def test_without_the_extra_it_says_how_to_install_it(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rich", None)
    assert run_cli("--help") == (2, "", "a2a-async needs the extra 'cli'; in a clone: pip install '.[cli]'\n")


def test_help_and_version(run_cli):
    code, out, _ = run_cli()
    assert code == 0
    assert all(f"\n  {name} " in out for name in ("card", "send", "watch", "status", "cancel", "list", "serve"))
    assert run_cli("--version").out.startswith("a2a-async 0.")


@pytest.mark.parametrize("arguments", ["--help", "send --help", "serve --help"])
def test_help_does_not_import_the_library_or_its_dependencies(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "a2a_async.cli", *arguments.split()]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "click" in imported_modules
    assert imported_modules.isdisjoint({"aiohttp", "asyncio", "msgspec", "mcp", "a2a_async.model"})


def test_card(run_cli, background_loop, agent):
    agent.description = CONTROL_SEQUENCES
    url = background_loop.enter_context(serve(agent)).url
    code, out, _ = run_cli("card", url)
    assert code == 0
    assert all(text in out for text in ("Sample 1.0.0", ESCAPED_SEQUENCES, f"{url}/rest", "Say it back."))
    assert json.loads(run_cli("card", url, "--json").out)["description"] == CONTROL_SEQUENCES


def test_card_shows_schemas_and_scopes(run_cli, background_loop, agent):
    @dataclass
    class Line:
        sku: Literal["a", "b"]

    @dataclass
    class Order:
        lines: list[Line]
        due: date | None = None

    @agent.skill(scopes=["orders:write"])
    async def place_order(task, order: Order) -> list[int]: ...

    url = background_loop.enter_context(serve(agent, auth=BearerAuth({"s3cret-token": "me"}))).url
    assert run_cli("card", url).out.splitlines()[-5:] == [
        "Scopes      orders:write",
        "Input       lines: [Line]",
        "            due?: string (date) | null",
        '            Line = {sku: "a" | "b"}',
        "Output      [integer]",
    ]


@pytest.mark.parametrize(
    ("skill", "code", "state"), [("echo", 0, "completed"), ("fail", 1, "failed"), ("ask", 3, "input-required")]
)
def test_status_exits_as_send_would(run_cli, server_url, skill, code, state):
    task = json.loads(run_cli("send", server_url, "-s", skill, "x", "--json").out.splitlines()[0])["task"]["id"]
    assert run_cli("status", server_url, task) == (code, f"{state}\n", "")
    assert json.loads(run_cli("status", server_url, task, "--json").out)["id"] == task


def test_cancel(run_cli, server_url):
    task = run_cli("send", server_url, "-s", "gated", "x", "--detach").out.strip()
    assert run_cli("status", server_url, task).code == 6
    assert run_cli("cancel", server_url, task) == (0, "canceled\n", "")
    assert run_cli("cancel", server_url, "nope").get_error() == (5, "There is no task 'nope'")


def test_list(run_cli, server_url):
    for skill, text in (("echo", "first"), ("ask", "Which\tone?"), ("echo", "third")):
        run_cli("send", server_url, "-c", CONTEXT, "-s", skill, text)
    rows = [line.split("\t") for line in run_cli("list", server_url, "-c", CONTEXT).out.splitlines()]
    assert [row[1::2] for row in rows] == [
        ["completed", "third"],
        ["input-required", "Which one?"],
        ["completed", "first"],
    ]
    _, out, err = run_cli("list", server_url, "-c", CONTEXT, "-n", "2")
    assert (out.count("\n"), "more than 2" in err) == (2, True)
    paused = run_cli("list", server_url, "-c", CONTEXT, "--state", "input-required", "--json", "-n", "0")
    assert json.loads(paused.out)["id"] == rows[1][0]
    assert run_cli("list", server_url).get_error()[1].endswith("pass --context")


@pytest.mark.parametrize("command", ["card", "send x", "watch t", "status t", "cancel t", "list"])
def test_an_unreachable_agent_exits_with_4(run_cli, command):
    name, *rest = command.split()
    code, message = run_cli(name, f"http://127.0.0.1:{find_free_port()}", *rest).get_error()
    assert (code, message[:14]) == (4, "Cannot connect")


def test_a_url_with_no_agent_exits_with_4_and_one_with_no_scheme_with_2(run_cli, server_url):
    assert run_cli("send", f"{server_url}/wrong", "x").get_error()[0] == 4
    assert run_cli("send", server_url.removeprefix("http://"), "x").get_error()[0] == 2


def test_the_token_comes_from_the_environment(run_cli, background_loop, agent, monkeypatch):
    url = background_loop.enter_context(serve(agent, auth=BearerAuth({"s3cret-token": "me"}))).url
    code, message = run_cli("send", url, "x").get_error()
    assert (code, "Set A2A_TOKEN" in message) == (5, True)
    monkeypatch.setenv("A2A_TOKEN", "s3cret-token\n")
    assert run_cli("send", url, "x") == (0, "x\n", "")
    assert run_cli("list", url).out.count("completed") == 1


def test_headers_are_sent_and_never_printed(run_cli, background_loop, agent, monkeypatch):
    url = background_loop.enter_context(serve(agent, auth=ApiKeyAuth({"s3cret": "me"}))).url
    paused_result = run_cli("send", url.replace("//", "//me:s3cret@"), "-s", "ask", "x", "-H", "X-API-Key: s3cret")
    assert (paused_result.code, "s3cret" in paused_result.err) == (3, False)
    monkeypatch.setenv("A2A_HEADERS", "X-Other: a b\nX-API-Key: s3cret\n")
    assert run_cli(*paused_result.get_suggested_command("Cancel")).code == 0


def test_the_token_is_sent_to_another_origin_only_if_trusted(run_cli, background_loop, agent, server_url, monkeypatch):
    card_url = background_loop.enter_context(serve(agent, public_url=server_url)).url
    monkeypatch.setenv("A2A_TOKEN", "s3cret-token")
    code, message = run_cli("send", card_url, "x").get_error()
    assert (code, f"--trust {server_url}" in message, "--endpoint" in message, agent.received) == (4, True, True, [])
    assert run_cli("send", card_url, "x", "--trust", server_url) == (0, "x\n", "")
    assert run_cli("send", card_url, "x", "--endpoint", card_url) == (0, "x\n", "")


def test_a_task_id_cannot_add_to_an_offered_command(run_cli, serve_fixed_result):
    task = {"id": "--trust=x; echo $(id)", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}}
    url, *options = serve_fixed_result(task)
    assert run_cli("watch", url, *options, "--", task["id"]).get_suggested_command("Cancel") == [
        "cancel",
        *options,
        "--",
        url,
        task["id"],
    ]


@pytest.mark.parametrize(
    ("artifacts", "out"), [([], "Done\n"), ([{"artifactId": "a", "parts": [{"data": [1]}]}], "[1]\n")]
)
def test_the_status_message_is_the_answer_only_if_there_is_no_other(run_cli, serve_fixed_result, artifacts, out):
    message = {"role": "ROLE_AGENT", "messageId": "m", "parts": [{"text": "Done"}]}
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED", "message": message}, "artifacts": artifacts}
    assert run_cli("watch", *serve_fixed_result(task), "t") == (0, out, "")


def test_the_status_message_answers_a_turn_that_adds_no_artifact(run_cli, serve_fixed_result):
    message = {"role": "ROLE_AGENT", "messageId": "m", "parts": [{"text": "Done"}]}
    earlier = [{"artifactId": "a", "parts": [{"text": "the plan"}]}]
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED", "message": message}, "artifacts": earlier}
    assert run_cli("send", *serve_fixed_result({"task": task}), "--task", "t", "yes") == (0, "Done\n", "")


def test_a_crash_that_ends_the_stream_counts_as_failed(run_cli, background_loop):
    task = {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}
    frames = [{"result": {"task": task}}, {"error": {"code": -32603, "message": "boom"}}]

    url = background_loop.enter_context(serve_frames(frames))
    result = run_cli("send", url, "x", "--protocol=1.0", f"--endpoint={url}")
    assert (result.code, result.err.splitlines()[0]) == (1, "Error: The agent failed: boom")
    assert result.get_suggested_command("Status")[:3] == ["status", url, "t"]


def test_thoughts_are_not_printed(run_cli, serve_fixed_result):
    parts = [{"text": "Let me think", "metadata": {"adk_thought": True}}, {"text": "42"}]
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"artifactId": "a", "parts": parts}]}
    assert run_cli("watch", *serve_fixed_result(task), "t") == (0, "42\n", "")


def test_mcp_does_not_send_one_agents_token_to_another(run_cli, server_url, monkeypatch):
    monkeypatch.setenv("A2A_TOKEN", "s3cret-token")
    other_url = f"http://127.0.0.1:{find_free_port()}"
    code, message = run_cli("mcp", server_url, other_url).get_error()
    assert (code, f"--trust {other_url}" in message) == (2, True)
    assert run_cli("mcp", server_url, other_url, "--trust", other_url).get_error()[0] == 4


def test_an_answer_of_one_message_per_token_is_printed_whole(run_cli, background_loop):
    messages = [{"role": "ROLE_AGENT", "messageId": text, "parts": [{"text": text}]} for text in ("Hel", "lo")]
    url = background_loop.enter_context(serve_frames([{"result": {"message": message}} for message in messages]))
    assert run_cli("send", url, "x", "--protocol=1.0", f"--endpoint={url}") == (0, "Hello\n", "")
