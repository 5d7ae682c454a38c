"""The commands of examples/chat and examples/sse_in_your_app.py, as a user types them."""

import asyncio
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import aiohttp

from a2a_async import A2AClient, TaskState
from tests.support import find_free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(script, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True)


async def test_command_serves_page_and_agent(tmp_path):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    (tmp_path / "a.md").write_text("Otters hold hands while they sleep, so that none of them drifts away.")
    command = [sys.executable, "-u", EXAMPLES / "chat/server.py", "--port", str(port), tmp_path / "a.md"]
    server = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, env=environment)
    try:
        assert url in (await server.stdout.readline()).decode()
        async with aiohttp.request("GET", url) as response:
            assert "new EventSource" in await response.text()
        async with A2AClient() as client:
            task = await client.run_task(f"{url}/agent", "otters")
            answer = task.text
            task = await client.run_task(f"{url}/agent", "perhaps", task_id=task.id)
            assert task.state is TaskState.INPUT_REQUIRED
            await client.run_task(f"{url}/agent", "Yes", task_id=task.id)
    finally:
        server.terminate()
        await server.communicate()
    assert "hold hands" in answer
    assert [note.read_text(encoding="utf-8") for note in tmp_path.glob("note-*")] == [answer]


def test_chat_names_a_missing_file():
    assert "no such file: nowhere.md" in run_example("chat/server.py", "nowhere.md").stderr


def test_sse_example_prints_its_events_and_exits(tmp_path):
    (tmp_path / "a.py").write_bytes(b"pass")
    result = run_example("sse_in_your_app.py", tmp_path)
    names = [line.split()[0] for line in result.stdout.splitlines()]
    assert (result.returncode, result.stderr, names) == (0, "", ["state", "artifact", "progress", "state"])
    assert f"{hashlib.sha256(b'pass').hexdigest()[:16]} a.py" in result.stdout
