"""`send` and `watch`, piped."""

import asyncio
import json
import signal
import time
from pathlib import Path

import pytest

from a2a_async.testing import FlakyProxy, serve
from tests.cli.conftest import serve_frames, wait_for_result
from tests.cli.sample_agent import CONTROL_SEQUENCES, ESCAPED_SEQUENCES
from tests.support import require_dependency


@pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3", "plain"])
def test_only_the_answer_is_printed(run_cli, server_url, protocol):
    assert run_cli("send", server_url, "héllo", "世界", "--protocol", protocol) == (0, "héllo 世界\n", "")


def test_an_agent_that_cannot_stream_is_polled(run_cli, background_loop, agent):
    agent.streaming = False
    assert run_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "sleep", "0.1") == (
        0,
        "sleeping\nawake\n",
        "",
    )


@pytest.mark.parametrize("options", [[], ["--detach"]])
def test_a_direct_reply_is_printed(run_cli, server_url, options):
    assert run_cli("send", server_url, "-s", "direct", "x", *options) == (0, "at once\n", "")


def test_data_and_links_get_lines_of_their_own(run_cli, server_url):
    expected = f'Here:\n{{"n":{2**70}}}\nhttp://127.0.0.1/x.pdf\na,b\r\n'
    assert run_cli("send", server_url, "-s", "mixed", "x") == (0, expected, "")


def test_json_is_one_event_a_line(run_cli, server_url):
    code, out, err = run_cli("send", server_url, "-s", "mixed", "x", "--json")
    events = [json.loads(line) for line in out.splitlines()]
    kinds = ["task", "statusUpdate", "event", "artifactUpdate", "artifactUpdate", "statusUpdate"]
    assert (code, err, [kind for event in events for kind in event]) == (0, "", kinds)
    assert events[2]["event"] == {"name": "PLAN", "data": {"step": 1}}
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_control_characters_are_escaped(run_cli, server_url):
    assert run_cli("send", server_url, CONTROL_SEQUENCES).out == ESCAPED_SEQUENCES + "\n"
    assert ESCAPED_SEQUENCES in run_cli("send", server_url, "-s", "fail", CONTROL_SEQUENCES).err
    assert ESCAPED_SEQUENCES in run_cli("send", server_url, "-s", "ask", CONTROL_SEQUENCES).err


def test_raw_and_json_are_exact(run_cli, server_url):
    assert run_cli("send", server_url, CONTROL_SEQUENCES, "--raw").out == CONTROL_SEQUENCES
    lines = run_cli("send", server_url, CONTROL_SEQUENCES + "\u2028", "--json").out.splitlines()
    assert all(line.isprintable() for line in lines)
    assert json.loads(lines[2])["artifactUpdate"]["artifact"]["parts"] == [{"text": CONTROL_SEQUENCES + "\u2028"}]


def test_a_failure_keeps_its_output_and_gives_its_reason(run_cli, server_url):
    code, out, err = run_cli("send", server_url, "-s", "fail", "no\nluck")
    assert (code, out) == (1, "partial\n")
    assert err.endswith(" failed: no luck\n")


@pytest.mark.parametrize(("reply", "code", "out"), [("yes", 0, "deployed\n"), ("no", 1, "")])
def test_a_question_exits_with_3_and_says_how_to_answer(run_cli, server_url, reply, code, out):
    paused_result = run_cli("send", server_url, "-s", "ask", "Deploy?")
    assert paused_result[:2] == (3, "planned\n")
    assert "waiting for input:\nDeploy?\n" in paused_result.err
    assert run_cli(*paused_result.get_suggested_command("Answer")[:-1], reply)[:2] == (code, out)


def test_waiting_for_auth_exits_with_3(run_cli, server_url):
    code, out, err = run_cli("send", server_url, "-s", "login", "x")
    assert (code, out) == (3, "")
    assert "waiting for authentication:\nSign in first\n" in err


def test_detach_prints_an_id_to_watch(run_cli, server_url, release_skill):
    code, out, _ = run_cli("send", server_url, "-s", "gated", "x", "--detach")
    release_skill()
    assert (code, run_cli("watch", server_url, out.strip())) == (0, (0, "before\nmiddle\nafter\n", ""))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_detaches_and_the_token_resumes_mid_line(run_cli, start_cli, server_url, release_skill, number, code):
    process = start_cli("send", server_url, "-s", "gated", "x")
    start = process.stdout.read(len("before\nmid"))
    process.send_signal(number)
    detached_result = wait_for_result(process, start)
    assert detached_result[:2] == (code, "before\nmid")
    release_skill()
    assert run_cli(*detached_result.get_suggested_command("Resume")) == (0, "dle\nafter\n", "")
    assert run_cli(*detached_result.get_suggested_command("Watch")) == (0, "before\nmiddle\nafter\n", "")


def test_a_timeout_leaves_the_task_running(run_cli, server_url):
    task = run_cli("send", server_url, "-s", "gated", "x", "--detach").out.strip()
    detached_result = run_cli("watch", server_url, task, "--timeout", "1", "--json", "--protocol", "rest")
    detached = json.loads(detached_result.out.splitlines()[-1])["detached"]
    assert (detached_result.code, detached["taskId"]) == (6, task)
    assert {"--json", "--protocol=rest", f"--resume={detached['resumeToken']}"} < set(
        detached_result.get_suggested_command("Resume")
    )
    assert run_cli(*detached_result.get_suggested_command("Cancel")) == (0, "canceled\n", "")
    assert run_cli("watch", server_url, task)[:2] == (1, "before\nmid\n")


def test_a_damaged_token_is_a_usage_error(run_cli, server_url):
    code, message = run_cli("watch", server_url, "t", "--resume", "invalid").get_error()
    assert (code, "--resume" in message) == (2, True)


def test_disconnects_lose_and_repeat_nothing(run_cli, background_loop, server_url):
    proxy = background_loop.enter_context(FlakyProxy(server_url, cut_after=(30_000, 60_000)))
    assert run_cli("send", proxy.url, "-s", "count", "1000") == (0, "".join(f"{n}\n" for n in range(1000)), "")
    assert proxy.cuts


def test_artifacts_written_concurrently_are_not_interleaved(start_cli, server_url, release_skill):
    process = start_cli("send", server_url, "-s", "interleave", "x")
    start = process.stdout.read(3)
    release_skill()
    assert wait_for_result(process, start) == (0, "a1 a2\nb1 b2\n", "")


@pytest.mark.parametrize(("second", "code", "out"), [("draft two", 0, "draft two\n"), ("final", 8, "draft\nfinal\n")])
def test_on_a_pipe_a_replacement_is_continued_or_reported(start_cli, server_url, release_skill, second, code, out):
    process = start_cli("send", server_url, "-s", "revise", "-d", json.dumps(["draft", second]))
    start = process.stdout.read(5)
    release_skill()
    result = wait_for_result(process, start)
    assert (result.code, result.out, "--no-stream" in result.err) == (code, out, code == 8)


@pytest.mark.parametrize(("options", "code", "out"), [([], 0, "final\n"), (["--stream"], 8, "draft\nfinal\n")])
def test_a_pipe_gets_only_the_final_text_of_a_durable_agent(
    start_cli, background_loop, agent, release_skill, options, code, out
):
    texts = ["draft", "final"]

    @agent.skill(durable=True)
    async def retry(task):
        async def write_text():
            await task.write(texts.pop(0))
            if texts:
                await (agent.release_event.wait() if options else asyncio.sleep(0.3))  # several frames
                raise ConnectionError

        await task.run_step(write_text, retry=1)

    process = start_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "retry", "x", *options)
    start = process.stdout.read(5)
    release_skill()
    assert wait_for_result(process, start)[:2] == (code, out)


def wait_for_content(path, suffix):
    while not path.read_bytes().endswith(suffix.encode()):
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("mode", "options", "other_output", "code", "expected"),
    [
        ("wb", [], "", 0, "é\nfinal\n"),
        ("wb", ["--raw"], "", 0, "é\nfinal"),
        ("ab", [], "", 0, "earlier\né\nfinal\n"),
        ("ab", [], "|other", 8, "earlier\né\nlong 世界\ndraft|other\né\nfinal\n"),
    ],
    ids=["new", "raw", "appended", "shared"],
)
def test_a_file_streams_and_is_rewritten_in_place(
    start_cli, server_url, release_skill, mode, options, other_output, code, expected
):
    path = Path("answer")
    path.write_text("earlier\n")
    versions = json.dumps(["é\nlong 世界\ndraft", "é\nfinal"])
    with path.open(mode) as file:
        process = start_cli("send", server_url, "-s", "revise", "-d", versions, *options, stdout=file)
        wait_for_content(path, "draft")
        file.write(other_output.encode())
    release_skill()
    assert (bool(process.stderr.read()), process.wait(), path.read_text("utf-8")) == (code == 8, code, expected)


def test_a_rewritten_file_keeps_each_artifact_in_one_piece(start_cli, background_loop, agent, release_skill):
    path = Path("answer")

    @agent.skill
    async def retry(task):
        await task.write("draft")
        await task.add_artifact("other")
        await agent.release_event.wait()
        await task.retract_text("draft")
        await task.write("fi")
        await asyncio.to_thread(wait_for_content, path, "other")
        await task.write("nal")

    with path.open("wb") as file:
        process = start_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "retry", "x", stdout=file)
    wait_for_content(path, "draft")
    release_skill()
    assert (process.wait(), path.read_text()) == (0, "final\nother\n")


def test_replacing_any_artifact_of_an_earlier_command_is_reported(
    run_cli, start_cli, background_loop, agent, release_skill
):
    @agent.skill
    async def titled(task):
        await task.add_artifact("draft", artifact_id="title")
        await task.write("body")
        await agent.release_event.wait()
        await task.add_artifact("final", artifact_id="title")

    process = start_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "titled", "x")
    start = process.stdout.read(len("draft\nbody"))
    process.send_signal(signal.SIGINT)
    detached_result = wait_for_result(process, start)
    release_skill()
    assert run_cli(*detached_result.get_suggested_command("Resume"))[:2] == (8, "\nfinal\n")


@pytest.mark.parametrize("is_snapshot", [False, True])
@pytest.mark.parametrize(("names", "out"), [([None] * 3, "Hello!\n"), ("aaa", "Hello!\n"), ("aab", "Hello\n!\n")])
def test_tokens_with_their_own_artifact_ids_are_joined(run_cli, background_loop, is_snapshot, names, out):
    tokens = zip(["Hel", "lo", "!"], names, strict=True)
    artifacts = [{"artifactId": text, "name": name, "parts": [{"text": text}]} for text, name in tokens]
    completed = {"state": "TASK_STATE_COMPLETED"}
    results = [{"task": {"id": "t", "status": completed, "artifacts": artifacts}}]
    if not is_snapshot:
        results = [{"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}]
        results += [{"artifactUpdate": {"taskId": "t", "artifact": artifact}} for artifact in artifacts]
        results += [{"statusUpdate": {"taskId": "t", "status": completed}}]
    url = background_loop.enter_context(serve_frames([{"result": result} for result in results]))
    assert run_cli("send", url, "x", "--protocol=1.0", f"--endpoint={url}") == (0, out, "")


def test_detaching_prints_the_text_so_far_and_the_token_continues_it(run_cli, server_url, release_skill):
    task_id = run_cli("send", server_url, "-s", "gated", "x", "--detach").out.strip()
    detached_result = run_cli("watch", server_url, task_id, "--timeout", "1")
    release_skill()
    assert (
        detached_result.out + run_cli(*detached_result.get_suggested_command("Resume")).out == "before\nmiddle\nafter\n"
    )


def test_no_stream_prints_only_the_final_version(run_cli, server_url, release_skill):
    release_skill()
    assert run_cli("send", server_url, "-s", "revise", "-d", '["draft", "final"]', "--no-stream") == (0, "final\n", "")


def test_a_closed_pipe_exits_silently(start_cli, server_url):
    process = start_cli("send", server_url, "-s", "count", "100")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_full_disk_is_one_line(start_cli, server_url):
    require_dependency(Path("/dev/full").exists(), "/dev/full")
    with Path("/dev/full").open("wb") as full:
        process = start_cli("send", server_url, "x", stdout=full)
    assert (process.stderr.read(), process.wait()) == (b"Error: No space left on device\n", 7)


@pytest.mark.parametrize(
    ("rest", "out"),
    [
        ([["other", "next"]], "draft\nnext\n"),
        ([["other", "next"], ["more", " two"]], "draft two\nnext\n"),
        ([["whole", "draft two"]], "draft two\n"),
        ([["whole", "final"]], "draft\nfinal\n"),
        ([], "draft\n"),
    ],
    ids=["another-artifact", "two-at-once", "grown", "replaced", "nothing-more"],
)
def test_a_resumed_answer_continues_the_earlier_output(
    run_cli, start_cli, background_loop, agent, release_skill, rest, out
):
    @agent.skill
    async def steps(task):
        await task.write("draft")
        await agent.release_event.wait()
        for step, text in rest:
            if step == "more":
                await task.write(text)
            else:
                await task.add_artifact(text, artifact_id=task.artifacts[0].artifact_id if step == "whole" else None)

    process = start_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "steps", "x")
    start = process.stdout.read(5)
    process.send_signal(signal.SIGINT)
    detached_result = wait_for_result(process, start)
    release_skill()
    assert detached_result.out + run_cli(*detached_result.get_suggested_command("Resume")).out == out


def test_the_suggested_command_repeats_no_stream(run_cli, server_url):
    task = run_cli("send", server_url, "-s", "gated", "x", "--detach").out.strip()
    assert "--no-stream" in run_cli("watch", server_url, task, "--no-stream", "--timeout", "1").get_suggested_command(
        "Watch"
    )


def test_replacing_one_artifact_does_not_break_the_line_of_another(start_cli, background_loop, agent, release_skill):
    @agent.skill
    async def titled(task):
        await task.add_artifact("draft", artifact_id="title")
        await task.write("mid")
        await agent.release_event.wait()
        await task.add_artifact("final", artifact_id="title")
        await task.write("dle")

    process = start_cli("send", background_loop.enter_context(serve(agent)).url, "-s", "titled", "x")
    start = process.stdout.read(len("draft\nmid"))
    release_skill()
    assert wait_for_result(process, start).out == "draft\nmiddle\nfinal\n"
