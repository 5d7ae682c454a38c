"""The command against a server built on a2a-sdk 1.4. tests/interop/peers/hosting.py says what its agent does."""

import json
import signal
from pathlib import Path

import aiohttp
import pytest

from tests.cli.conftest import wait_for_result
from tests.interop.conftest import peer_key, start_server  # noqa: F401


@pytest.fixture
def root_url(start_server):  # noqa: F811
    return start_server("sdk_server")


@pytest.fixture(params=["1.0", "rest"])
def peer_arguments(root_url, request):
    return f"{root_url}/agent", "--protocol", request.param


def test_card(run_cli, root_url):
    code, out, _ = run_cli("card", f"{root_url}/agent")
    assert (code, out.splitlines()[0]) == (0, "Agent       Peer 1")
    assert json.loads(run_cli("card", f"{root_url}/agent", "--extended", "--json").out)["name"] == "Extended peer"


@pytest.mark.parametrize(("text", "out"), [("count 3", "0é 1é 2é \n"), ("reply", "directly\n")])
def test_only_the_answer_is_printed(run_cli, peer_arguments, text, out):
    assert run_cli("send", *peer_arguments, text) == (0, out, "")


def test_an_agent_that_cannot_stream_is_polled(run_cli, root_url):
    assert run_cli("send", f"{root_url}/polled", "count 3") == (0, "0é 1é 2é \n", "")


def test_a_file_and_data_round_trip(run_cli, peer_arguments):
    Path("a.bin").write_bytes(content := bytes(range(256)))
    code, out, _ = run_cli("send", *peer_arguments, "echo", "-f", "a.bin", "-d", '{"a": "é"}', "-o", "out")
    assert (code, out, Path("out/a.bin").read_bytes()) == (0, '{"a":"é"}\n', content)


def test_a_question_is_answered_with_the_command_that_is_offered(run_cli, peer_arguments):
    paused_result = run_cli("send", *peer_arguments, "ask")
    assert paused_result[:2] == (3, "before \n")
    assert run_cli(*paused_result.get_suggested_command("Answer")[:-1], "this") == (0, "got this\n", "")


def test_a_question_is_asked_on_a_terminal(start_in_terminal, root_url):
    session = start_in_terminal("send", f"{root_url}/agent", "ask")
    session.expect("Which?")
    session.expect("> ")
    session.send_keys("this\n")
    session.expect("got this")
    assert session.wait() == 0


def test_ctrl_c_detaches_and_the_token_resumes(run_cli, start_cli, background_loop, root_url, peer_arguments):
    async def release_task(task):
        async with aiohttp.request("POST", f"{root_url}/release/{task}", raise_for_status=True):
            pass

    process = start_cli("send", *peer_arguments, "hold")
    start = process.stdout.read(4)
    process.send_signal(signal.SIGINT)
    detached_result = wait_for_result(process, start)
    assert detached_result[:2] == (130, "one ")
    background_loop.run_coroutine(release_task(detached_result.get_suggested_command("Cancel")[2]))
    assert run_cli(*detached_result.get_suggested_command("Resume")) == (0, "two \n", "")
    assert run_cli(*detached_result.get_suggested_command("Watch")) == (0, "one two \n", "")


def test_status_list_and_cancel(run_cli, peer_arguments):
    task = run_cli("send", *peer_arguments, "hold", "--detach").out.strip()
    assert run_cli("status", *peer_arguments, task).code == 6
    assert run_cli("cancel", *peer_arguments, task) == (0, "canceled\n", "")
    assert run_cli("status", *peer_arguments, task) == (1, "canceled\n", "")
    assert f"{task}\tcanceled\t" in run_cli("list", *peer_arguments, "--state", "canceled").out


def test_failures_and_rejections(run_cli, peer_arguments):
    code, out, err = run_cli("send", *peer_arguments, "fail")
    assert (code, out, err.endswith(" failed: no luck\n")) == (1, "", True)
    assert run_cli("watch", *peer_arguments, "missing").get_error()[0] == 5


def test_a_crash_is_a_failure(run_cli, peer_arguments):
    assert run_cli("send", *peer_arguments, "crash")[:2] == (1, "")


def test_the_token(run_cli, root_url, monkeypatch):
    assert run_cli("send", f"{root_url}/private", "reply").get_error()[0] == 5
    monkeypatch.setenv("A2A_TOKEN", "secret")
    assert run_cli("send", f"{root_url}/private", "reply") == (0, "directly\n", "")
