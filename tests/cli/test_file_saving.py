import json
import resource
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from a2a_async import Part
from a2a_async.testing import serve
from tests.cli.conftest import Result, serve_frames


def read_files(directory="."):
    return {str(p.relative_to(directory)): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("suggested", "name"),
    [
        ("Bericht für März.pdf", "Bericht für März.pdf"),
        ("../up.txt", "up.txt"),
        ("sub\\..\\..\\win.txt", "win.txt"),
        ("..", "file"),
        ("", "file"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("a\x1b[2J\n\0\u202e.txt", "a_[2J___.txt"),
        ("c:d.txt", "c_d.txt"),
        ("NUL.txt", "_NUL.txt"),
        pytest.param("é" * 300 + ".txt", "é" * 90 + ".txt", id="long"),
    ],
)
def test_file_names_are_sanitized(run_cli, server_url, suggested, name):
    result = run_cli("send", server_url, "-s", "files", "-d", json.dumps([suggested]), "-o", "new/out")
    assert result == (0, "", f"Saved new/out/{name} (6 bytes)\n")
    assert read_files() == {f"new/out/{name}": b"file 0"}


def test_an_absolute_name_stays_in_the_output_directory(run_cli, server_url, tmp_path):
    run_cli("send", server_url, "-s", "files", "-d", json.dumps([str(tmp_path / "a.txt")]), "-o", "out")
    assert read_files() == {"out/a.txt": b"file 0"}


def test_nothing_is_overwritten_or_saved_twice(run_cli, server_url):
    Path("a.txt").write_bytes(b"mine 0")
    Path("a-2.txt").symlink_to("elsewhere")
    Path("a-3.txt").mkdir()
    for _ in range(2):
        assert run_cli("send", server_url, "-s", "files", "-d", '["a.txt", "a.txt"]', "-o", ".", "-q") == (0, "", "")
        assert read_files() == {"a.txt": b"mine 0", "a-4.txt": b"file 0", "a-5.txt": b"file 1"}


def test_without_output_it_says_how_to_get_the_files(run_cli, server_url):
    result = run_cli("send", server_url, "-s", "files", "-d", '["a.txt"]')
    assert (result.code, result.out, read_files()) == (0, "", {})
    assert run_cli(*result.get_suggested_command("use")).code == 0
    assert read_files() == {"a.txt": b"file 0"}


def test_named_text_is_saved_and_a_link_is_only_printed(run_cli, server_url):
    assert run_cli("send", server_url, "-s", "mixed", "x", "-o", ".").out.endswith("http://127.0.0.1/x.pdf\n")
    assert read_files() == {"table.csv": b"a,b\r\n"}


def test_chunks_are_joined_and_separate_files_are_not(run_cli, server_url, agent):
    @agent.skill
    async def chunks(task):
        await task.add_artifact([Part(raw=b"1", filename="a"), Part(raw=b"2"), Part(raw=b"3")])
        await task.add_artifact([Part(raw=b"4"), Part(raw=b"5")], name="chart", media_type="image/png")
        await task.add_artifact(b"old", filename="b", artifact_id="b")
        await task.add_artifact(b"new", filename="b", artifact_id="b")

    assert run_cli("send", server_url, "-s", "chunks", "x", "-o", ".", "--json").code == 0
    assert read_files() == {"a": b"123", "chart.png": b"4", "chart-2.png": b"5", "b": b"new"}


@pytest.mark.parametrize("kind", ["raw", "text"])
def test_two_complete_files_of_the_same_name_are_not_joined(run_cli, server_url, agent, kind):
    @agent.skill
    async def duplicates(task):
        contents = [b"first", b"second"] if kind == "raw" else ["first", "second"]
        return [Part(**{kind: content}, filename="a.txt") for content in contents]

    result = run_cli("send", server_url, "-s", "duplicates", "x", "-o", ".", "-q")
    assert read_files() == {"a.txt": b"first", "a-2.txt": b"second"}
    assert "a-2.txt has the same name" in result.err


@pytest.mark.parametrize(
    ("is_first_complete", "expected_files"), [(False, {"a": b"12"}), (True, {"a": b"1", "a-2": b"2"})]
)
def test_appended_parts_of_the_same_name_are_joined_until_the_last_chunk(
    run_cli, background_loop, is_first_complete, expected_files
):
    def build_update(content, **flags):
        artifact = {"artifactId": "x", "parts": [{"raw": b64encode(content).decode(), "filename": "a"}]}
        return {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, **flags}}

    frames = [
        {"result": {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}},
        {"result": build_update(b"1", lastChunk=is_first_complete)},
        {"result": build_update(b"2", append=True, lastChunk=True)},
        {"result": {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}}},
    ]
    url = background_loop.enter_context(serve_frames(frames))
    assert run_cli("send", url, "x", "--protocol=1.0", f"--endpoint={url}", "-o", ".").code == 0
    assert read_files() == expected_files


def test_chunks_after_a_replaced_text_file_are_saved_and_not_printed(run_cli, background_loop):
    def build_update(part, **flags):
        artifact = {"artifactId": "x", "parts": [part]}
        return {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, **flags}}

    frames = [
        {"result": {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}},
        {"result": build_update({"text": "old", "filename": "a.txt"})},
        {"result": build_update({"text": "new", "filename": "a.txt"})},
        {"result": build_update({"text": " tail"}, append=True, lastChunk=True)},
        {"result": {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}}},
    ]
    url = background_loop.enter_context(serve_frames(frames))
    assert run_cli("send", url, "x", "--protocol=1.0", f"--endpoint={url}", "-o", ".")[:2] == (0, "")
    assert read_files() == {"a.txt": b"new tail"}


def test_an_unwritable_output_directory_fails_before_sending(run_cli, server_url, agent):
    Path("taken").touch()
    assert run_cli("send", server_url, "x", "-o", "taken/out").get_error() == (7, "Not a directory: 'taken/out'")
    assert not agent.received


def test_a_resumed_watch_saves_files_from_before_the_token(run_cli, server_url, agent, release_skill):
    @agent.skill
    async def slow(task):
        await task.add_artifact(b"early", filename="a")
        await agent.release_event.wait()
        await task.add_artifact(b"late", filename="b")

    task = run_cli("send", server_url, "-s", "slow", "x", "--detach").out.strip()
    detached_result = run_cli("watch", server_url, task, "--timeout", "0.5", "-o", "out")
    release_skill()
    assert (detached_result.code, run_cli(*detached_result.get_suggested_command("Resume")).code) == (6, 0)
    assert read_files("out") == {"a": b"early", "b": b"late"}


def test_a_write_that_fails_leaves_no_partial_file(run_cli, server_url, agent):
    @agent.skill
    async def large(task):
        await task.add_artifact(bytes(200_000), filename="a")

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (100_000, {limits[1]}))"
    command = [sys.executable, "-Bc", f"{script}; from a2a_async.cli import main; main()"]
    done = subprocess.run(
        [*command, "send", server_url, "-s", "large", "x", "-o", "out"], input="", capture_output=True, text=True
    )
    result = Result(done.returncode, done.stdout, done.stderr)
    assert (result.code, "File too large" in result.err, read_files()) == (7, True, {})
    assert run_cli(*result.get_suggested_command("use")).code == 0
    assert read_files() == {"a": bytes(200_000)}


def test_no_chunk_of_a_saved_text_file_is_printed(run_cli, background_loop, agent):
    @agent.skill
    async def table(task):
        return [Part("a,b\n", filename="t.csv"), Part("1,2\n"), Part("Enjoy", media_type="text/markdown")]

    assert run_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "table", "x", "-o", ".")[:2] == (
        0,
        "Enjoy\n",
    )
    assert read_files() == {"t.csv": b"a,b\n1,2\n"}
