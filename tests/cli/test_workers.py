"""`serve --workers`, with real processes on SQLite."""

import asyncio
import json
import os
import re
import signal
import uuid
from pathlib import Path

import aiohttp
import pytest

from tests.cli.conftest import wait_for_result

AGENT_MODULE = """
import asyncio
import os
from pathlib import Path
from a2a_async import A2AServer, Agent, InputRequired, Limits

agent = Agent("Workers")

@agent.skill
async def identify(task):
    return f"VERSION {os.getpid()}"

@agent.skill
async def ask(task):
    return InputRequired("Sure?") if len(task.history) == 1 else "confirmed"

async def record_start():
    with Path("steps.log").open("a") as log:
        print("started", file=log)

async def wait_for_release(task):
    await task.write(f"waiting in {os.getpid()}\\n")
    while not Path("released").exists():
        await asyncio.sleep(0.02)
    await task.write("released")

@agent.skill(durable=True)
async def durable(task):
    await task.run_step(record_start)
    await task.run_step(wait_for_release, task)

in_memory = A2AServer(agent, encryption_keys=["0123456789abcdef" * 4])
short_grace = A2AServer(agent, store="sqlite:///tasks.db", limits=Limits(shutdown_grace=0.1, lease=2))
"""


def write_agent_module(version):
    Path("served.py").write_text(AGENT_MODULE.replace("VERSION", version))


@pytest.fixture(autouse=True)
def write_first_version():
    write_agent_module("first")


def read_until(process, expected_text):
    """Return the lines of standard error, up to the one that contains `expected_text`."""
    lines = []
    for line in process.stderr:
        lines.append(line.decode())
        if expected_text in lines[-1]:
            return lines
    pytest.fail(f"no {expected_text!r} in {lines}")


async def send_without_retry(session, url):
    """Return the version and the process id, using a plain HTTP client so that no failure is hidden."""
    message = {"role": "ROLE_USER", "messageId": uuid.uuid4().hex, "parts": [{"text": "x"}]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    async with session.post(url, json=request, headers={"A2A-Version": "1.0"}, raise_for_status=True) as response:
        body = await response.json()
    return tuple(body["result"]["task"]["artifacts"][0]["parts"][0]["text"].split())


async def test_sighup_loads_new_code_with_no_failed_request(start_serve):
    process, url = start_serve("served", "--workers", "2")
    versions = set()

    async def send_until_reloaded(session):
        while not (reload.done() and "second" in versions):
            versions.add((await send_without_retry(session, url))[0])
            await asyncio.sleep(0.02)

    write_agent_module("second")
    async with aiohttp.ClientSession() as pooled, aiohttp.ClientSession(headers={"Connection": "close"}) as unpooled:
        assert (await send_without_retry(pooled, url))[0] == "first"
        process.send_signal(signal.SIGHUP)
        reload = asyncio.create_task(asyncio.to_thread(read_until, process, "Reloaded"))
        await asyncio.gather(*map(send_until_reloaded, [pooled, pooled, unpooled]))
        assert (await send_without_retry(pooled, url))[0] == "second"
    assert versions == {"first", "second"}
    assert sum("replaces worker" in line for line in await reload) == 2
    process.terminate()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


async def test_a_keep_alive_connection_is_closed_periodically_so_that_it_can_change_workers(start_serve):
    _, url = start_serve("served", "--workers", "2")
    connection_headers = []
    async with aiohttp.ClientSession() as session:
        for _ in range(25):
            async with session.get(f"{url}/healthz") as response:
                await response.read()
                connection_headers.append(response.headers.get("Connection"))
    assert connection_headers == [None] * 24 + ["close"]


def test_a_dead_worker_is_restarted_and_its_paused_task_survives(run_cli, start_serve):
    process, url = start_serve("served", "--workers", "1")
    paused_result = run_cli("send", url, "-s", "ask", "x")
    first_pid = int(run_cli("send", url, "x").out.split()[1])
    os.kill(first_pid, signal.SIGKILL)
    assert run_cli(*paused_result.get_suggested_command("Answer")[:-1], "yes") == (0, "confirmed\n", "")
    read_until(process, f"Worker {first_pid} exited with status -9")


@pytest.mark.parametrize("disruption", ["reload", "kill"])
def test_a_durable_task_moves_to_another_worker_and_prints_only_its_final_text(start_cli, start_serve, disruption):
    supervisor, url = start_serve("served:short_grace", "--workers", "2")
    observer = start_cli("send", url, "-s", "durable", "x", "--json")
    events = map(json.loads, observer.stdout)
    watcher = start_cli("watch", url, next(events)["task"]["id"])
    texts = (event["artifactUpdate"]["artifact"]["parts"][0]["text"] for event in events if "artifactUpdate" in event)
    first_pid = int(next(texts).split()[-1])
    if disruption == "reload":
        supervisor.send_signal(signal.SIGHUP)
        read_until(supervisor, "Reloaded")
    else:
        os.kill(first_pid, signal.SIGKILL)
    Path("released").touch()
    result = wait_for_result(watcher)
    assert (result.code, result.err) == (0, "")
    assert int(re.fullmatch(r"waiting in (\d+)\nreleased\n", result.out)[1]) != first_pid
    assert Path("steps.log").read_text() == "started\n"


def test_a_reload_of_broken_code_keeps_the_workers(run_cli, start_serve):
    process, url = start_serve("served", "--workers", "1")
    expected_output = run_cli("send", url, "x").out
    Path("served.py").write_text("1 / 0")
    process.send_signal(signal.SIGHUP)
    assert "ZeroDivisionError" in "".join(read_until(process, "The reload was aborted"))
    assert run_cli("send", url, "x").out == expected_output


def test_a_worker_that_exits_during_startup_prints_its_reason(run_cli):
    Path("served.py").write_text("raise SystemExit('DATABASE_URL is not set')")
    result = run_cli("serve", "served", "--workers", "1", "--port", "0")
    assert result == (7, "", "DATABASE_URL is not set\nError: A worker process exited during startup\n")


def test_workers_exit_when_the_supervisor_is_killed(run_cli, start_serve):
    process, url = start_serve("served", "--workers", "1")
    process.kill()
    assert b"Traceback" not in process.stderr.read()  # The workers share the pipe, so this waits for their exit.
    assert run_cli("card", url).code == 4


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        ("served --store memory", "needs a shared store"),
        ("served:in_memory", "needs a shared store"),
        ("missing", "No module named 'missing'"),
    ],
)
def test_a_startup_error_is_reported_once(run_cli, arguments, expected_cause):
    code, message = run_cli("serve", *arguments.split(), "--workers", "2", "--port", "0").get_error()
    assert code == 2
    assert expected_cause in message
