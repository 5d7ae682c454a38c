"""`--file` uploads and `--output` downloads, for an agent that echoes the parts of a message."""

import random
from pathlib import Path

import pytest

from a2a_async import Agent, Part, SyncA2AClient
from a2a_async.testing import serve
from tests.agents import build_limits

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture
def received_parts():
    return []


@pytest.fixture
def server_url(background_loop, received_parts):
    agent = Agent("Echo")

    @agent.skill
    async def echo(task):
        received_parts.extend(task.message.parts)
        return task.message.parts

    Path("large.bin").write_bytes(CONTENT)
    return background_loop.enter_context(serve(agent, limits=build_limits(max_request_size=200_000))).url


def test_only_the_files_that_do_not_fit_are_uploaded(run_cli, server_url, received_parts):
    Path("small.bin").write_bytes(CONTENT[:100_000])
    result = run_cli(
        "send", server_url, "-f", "small.bin", "-f", "large.bin", "-f", "-", "-o", "out", stdin=CONTENT[::-1]
    )
    assert result.code == 0, result
    assert [part.raw is None for part in received_parts] == [False, True, True]
    saved_files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert saved_files == {"small.bin": CONTENT[:100_000], "large.bin": CONTENT, "stdin": CONTENT[::-1]}


def test_a_download_overwrites_nothing_and_is_not_repeated(run_cli, server_url):
    result = run_cli("send", server_url, "-f", "large.bin")
    assert "Not saved: large.bin (300.0 kB)" in result.err
    Path("large.bin").write_bytes(b"edited")
    for _ in range(2):
        assert run_cli(*result.get_suggested_command("To save, use")).code == 0
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {
        "large.bin": b"edited",
        "large-2.bin": CONTENT,
    }


def test_a_file_at_another_origin_is_not_fetched(run_cli, server_url, background_loop):
    with SyncA2AClient() as client:
        upload = client.upload_file(server_url, CONTENT)
        client.download_file(server_url, upload, "copy.bin")
    assert Path("copy.bin").read_bytes() == CONTENT
    link_url = background_loop.enter_context(serve(create_link_agent(upload))).url
    assert run_cli("send", link_url, "x", "-o", "out").out == f"{upload.url}\n"
    assert list(Path("out").iterdir()) == []
    assert run_cli("send", link_url, "x", "-o", "out", "--trust", server_url).code == 0
    assert [path.read_bytes() for path in Path("out").iterdir()] == [CONTENT]


def test_a_failed_download_says_how_to_repeat_it(run_cli, server_url, background_loop):
    missing_file = Part(url=f"{server_url}/a2a-files/{'0' * 32}", metadata={"size": 1})
    result = run_cli(
        "send",
        background_loop.enter_context(serve(create_link_agent(missing_file))).url,
        "x",
        "-o",
        "out",
        "--trust",
        server_url,
    )
    assert result.code != 0
    assert "has expired" in result.err
    assert result.get_suggested_command("again, use")[0] == "watch"


def test_a_terminal_shows_progress(start_in_terminal, server_url):
    session = start_in_terminal("send", server_url, "-f", "large.bin", "-o", "out")
    for text in (
        "Uploading large.bin",
        "300.0/300.0 kB",
        "Downloading large.bin",
        "300.0/300.0 kB",
        "Saved out/large.bin",
    ):
        session.expect(text)
    assert session.wait() == 0


def create_link_agent(part):
    agent = Agent("Link")

    @agent.skill
    async def send_link(task):
        return part

    return agent
