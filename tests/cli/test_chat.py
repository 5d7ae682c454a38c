"""`chat`."""

import signal
from typing import Literal


def test_lines_share_a_conversation_until_new(run_cli, server_url, agent):
    assert run_cli("chat", server_url, stdin=b"one\n\ntwo\r\n/new\nthree\n/exit\nunsent\n") == (
        0,
        "one\ntwo\nthree\n",
        "",
    )
    first_id, second_id, third_id = (task.context_id for task in agent.received)
    assert first_id == second_id != third_id


def test_the_line_after_a_question_answers_it(run_cli, server_url):
    result = run_cli("chat", server_url, "-s", "ask", stdin=b"Deploy?\nyes\nAgain?\n")
    assert result[:2] == (3, "planned\ndeployed\nplanned\n")
    assert run_cli(*result.get_suggested_command("Answer")[:-1], "yes").out == "deployed\n"


def test_a_typed_question_shows_its_type_and_is_asked_again_after_an_invalid_answer(
    start_in_terminal, server_url, agent
):
    @agent.skill(durable=True)
    async def approve(task):
        return "chose " + await task.request_input("Ship it?", schema=Literal["ship", "hold"])

    session = start_in_terminal("chat", server_url, "-s", "approve")
    for expected_text, line in [
        ("Sample", "go"),
        ('"hold" | "ship"', "maybe"),
        ("Error:", "hold"),
        ("chose hold", "/exit"),
    ]:
        session.expect(expected_text)
        session.expect("> ")
        session.send_keys(line + "\n")
    assert session.wait() == 0


def test_input_that_is_not_utf8_is_a_usage_error(run_cli, server_url):
    assert run_cli("chat", server_url, stdin=b"\xef\xbb\xbfone\n\xff\n") == (
        2,
        "one\n",
        "Error: Standard input is not UTF-8 text\n",
    )


def test_a_piped_script_stops_at_the_first_failure(run_cli, server_url):
    assert run_cli("chat", server_url, "-s", "fail", stdin=b"one\ntwo\n")[:2] == (1, "partial\n")


def test_a_terminal_streams_prompts_and_says_how_to_continue(start_in_terminal, server_url):
    session = start_in_terminal("chat", server_url, "-s", "ask")
    for expected_text, line in [("Sample", "Deploy?"), ("waiting for input", "no"), ("Not approved", "Sure?")]:
        session.expect(expected_text)
        session.expect("> ")
        session.send_keys(line + "\n")
    session.expect("> ")
    session.send_keys("yes\n")
    session.expect("deployed")
    session.expect("> ")
    session.send_keys("\x04")
    session.expect(f"Continue:  a2a-async chat {server_url} --context=")
    assert session.wait() == 0


def test_ctrl_c_cancels_the_task_and_returns_to_the_prompt(run_cli, start_in_terminal, server_url):
    session = start_in_terminal("chat", server_url, "-s", "gated")
    session.expect("> ")
    session.send_keys("go\n")
    session.expect("mid")
    session.process.send_signal(signal.SIGINT)
    session.expect("Canceled.")
    session.expect("> ")
    session.send_keys("/exit\n")
    assert session.wait() == 0
    context_id = session.output.split(b"--context=")[1].split()[0].decode()
    assert "\tcanceled\t" in run_cli("list", server_url, "-c", context_id).out
