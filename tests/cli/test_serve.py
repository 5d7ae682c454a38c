import json
import shutil
import signal
import socket
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.request import Request, urlopen
from uuid import uuid4

import pytest

from a2a_async import A2AServer, BearerAuth
from a2a_async.cli.serving.app import create_app, list_warnings
from a2a_async.cli.serving.options import ServeOptions
from a2a_async.testing import serve_app

CONFIGURED_MODULE = """
import asyncio
import threading
from a2a_async import A2AServer, Agent, Limits

helper = Agent("Ready")

@helper.skill
async def loop(task):
    if task.message.text != "loop":
        raise ValueError(task.message.text)
    return type(asyncio.get_running_loop()).__module__

@helper.skill(durable=True)
async def block_thread(task):
    await task.progress("started")
    await task.run_step(threading.Event().wait)

server = A2AServer(helper, limits=Limits(shutdown_grace=0))
idle = Agent("Idle")
"""


@pytest.fixture(autouse=True)
def write_modules():
    shutil.copy(Path(__file__).with_name("sample_agent.py"), "served.py")
    Path("ready.py").write_text(CONFIGURED_MODULE)
    Path("broken.py").write_text("\nimport json; json.loads('')")
    yield
    for name in ("served", "ready"):
        sys.modules.pop(name, None)


def test_sigterm_lets_work_finish_and_tasks_outlive_a_restart(run_cli, start_serve):
    process, url = start_serve("served:agent")
    paused = run_cli("send", url, "-s", "ask", "Deploy?").get_suggested_command("Cancel")[-1]
    running = run_cli("send", url, "-s", "sleep", "1", "--detach").out.strip()
    process.terminate()
    assert (b"Traceback" in process.stderr.read(), process.wait()) == (False, 0)
    assert Path("a2a-tasks.db").exists()
    _, url = start_serve("served.py")
    assert run_cli("watch", url, running) == (0, "sleeping\nawake\n", "")
    assert run_cli("send", url, "--task", paused, "yes") == (0, "deployed\n", "")


def test_ag_ui_is_served_for_an_agent_and_rejected_for_a_configured_server(run_cli, start_serve):
    _, url = start_serve("served:agent", "--ag-ui")
    run_input = {"threadId": str(uuid4()), "runId": "1", "messages": [{"id": "1", "role": "user", "content": "hi"}]}
    with urlopen(
        Request(f"{url}/ag-ui", json.dumps(run_input).encode(), {"Content-Type": "application/json"})
    ) as reply:
        assert b'"delta":"hi"' in reply.read()
    assert "ag_ui=True" in run_cli("serve", "ready:server", "--ag-ui").get_error()[1]


def test_a_configured_server_runs_on_uvloop_if_there_is_one_and_logs_safely(run_cli, start_serve):
    process, url = start_serve("ready:server")
    assert run_cli("send", url, "loop").out.startswith("uvloop" if find_spec("uvloop") else "asyncio")
    assert run_cli("send", url, "\x1b[2J").code == 1
    process.send_signal(signal.SIGINT)
    assert (rb"ValueError: \x1b[2J" in process.stderr.read(), process.wait()) == (True, 0)
    assert not Path("a2a-tasks.db").exists()


def test_a_step_whose_thread_never_returns_does_not_prevent_the_exit(start_cli, start_serve):
    process, url = start_serve("ready:server")
    assert any(b"started" in line for line in start_cli("send", url, "-s", "block_thread", "x", "--json").stdout)
    process.terminate()
    assert (b"Exiting, although a thread" in process.stderr.read(), process.wait()) == (True, 0)


def test_encryption_keys_are_rejected_for_a_configured_server_that_would_ignore_them(run_cli, monkeypatch):
    monkeypatch.setenv("A2A_ENCRYPTION_KEYS", "0123456789abcdef" * 4)
    assert "encryption_keys=" in run_cli("serve", "ready:server", "--port", "0").get_error()[1]


def test_hosts_a_token_and_the_memory_store(run_cli, start_serve, monkeypatch):
    monkeypatch.setenv("A2A_TOKEN", "s3cret-token")
    _, url = start_serve("served", "--store", "memory", "--require-token", "--allow-host", "Agent.test")
    hosts = {"localhost:1": 0, "[::1]:80": 0, "agent.TEST:80": 0, "other.test": 5, "127.0.0.1.other.test": 5}
    assert {host: run_cli("card", url, "-H", f"Host: {host}").code for host in hosts} == hosts
    assert run_cli("send", url, "x").code == 0
    monkeypatch.delenv("A2A_TOKEN")
    with urlopen(f"{url}/readyz") as reply:
        assert json.load(reply) == {"status": "ok"}
    assert run_cli("send", url, "x").code == 5
    assert not Path("a2a-tasks.db").exists()


@pytest.mark.parametrize(
    ("address", "auth", "warns"),
    [("0.0.0.0", None, True), ("0.0.0.0", BearerAuth({"t": "me"}), False), ("::1", None, False)],
)
def test_beyond_loopback_it_warns_of_no_auth_and_takes_any_host(run_cli, background_loop, agent, address, auth, warns):
    server = A2AServer(agent, auth=auth)
    assert any("no auth" in warning for warning in list_warnings(server, address)) == warns
    url = background_loop.enter_context(
        serve_app(create_app(server, address, ServeOptions("sample")))
    )  # It listens on loopback.
    assert run_cli("card", url, "-H", "Host: other.test").code == (5 if address == "::1" else 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone:agent", "No module named 'gone'"),
        ("gone.py", "There is no file gone.py"),
        ("ready", "named 'agent'. It has: helper, server, idle"),
        ("ready:idle", "has no skill"),
        ("broken", "broken.py, line 2"),
        ("ready:server --store memory", "is an A2AServer"),
        ("served --store unknown://me:s3cret@db", "A store's URL is"),
        ("served --require-token", "needs a token in A2A_TOKEN"),
    ],
)
def test_bad_usage_is_one_line(run_cli, arguments, cause):
    code, message = run_cli("serve", *arguments.split(), "--port", "0").get_error()
    assert (code, cause in message, "s3cret" in message) == (2, True, False), message


def test_a_port_in_use(start_cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = start_cli("serve", "served", "--port", str(port))
        line = f"Error: Cannot listen on 127.0.0.1, port {port}: Address already in use\n"
        assert (process.stderr.read().decode(), process.wait()) == (line, 7)


def test_an_invalid_host_name(start_cli):
    process = start_cli("serve", "served", "--host", "a..b")
    assert (process.stderr.read()[:28], process.wait()) == (b"Error: Cannot listen on a..b", 7)


def test_a_file_that_is_not_a_store_is_not_modified(start_cli):
    Path("a2a-tasks.db").write_text("my notes " * 100)
    process = start_cli("serve", "served", "--port", "0")
    assert process.stderr.read().endswith(b"a2a-tasks.db is not a SQLite database\n")
    assert (process.wait(), Path("a2a-tasks.db").read_text()) == (7, "my notes " * 100)
