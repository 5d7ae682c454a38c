"""Each example runs as a subprocess, as users run it. Those with a browser or a bare stream are in tests/chat."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments, exit_code=0):
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == exit_code, result.stderr
    assert exit_code or not result.stderr
    return result.stdout + result.stderr


def test_quickstart_analyses_the_readme():
    line_count = len((EXAMPLES.parent / "README.md").read_text("utf-8").splitlines())
    output = run_example("quickstart.py")
    assert "[ 75%]" in output and f"{line_count} lines" in output and "completed" in output


@pytest.mark.parametrize(
    ("content", "exit_code", "expected"),
    [
        ("\ufeffÉcole école\r\nother".encode(), 0, "2 lines, 3 words, 2 of them different.\n      2  école"),
        (b"", 0, "0 lines, 0 words"),
        ("école".encode("latin-1"), 1, "rejected. The file is not UTF-8"),
        ("word".encode("utf-16-le"), 1, "rejected. The file is not UTF-8"),
        (None, 1, "No such file"),
    ],
)
def test_quickstart_takes_a_file(tmp_path, content, exit_code, expected):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    assert expected in run_example("quickstart.py", tmp_path / "input", exit_code=exit_code)


def test_watch_and_cancel():
    assert re.search(
        r"2 3 5 7 11 \n.*working\nWatched: 13 17 19 23 29 \n.*canceled", run_example("watch_and_cancel.py")
    )


def test_flaky_network():
    assert re.search(r"[1-9]\d* faults\. Every word arrived once and in order: True", run_example("flaky_network.py"))


def test_ag_ui_agent():
    assert re.search(
        r"For how many guests\?.*STEP_STARTED Reserve.*4 is booked.*RUN_FINISHED {'guest_count': 4}",
        run_example("ag_ui_agent.py"),
        re.S,
    )


def test_webhook():
    assert re.search(r"adding\n.*The sum is 42\n.*completed", run_example("webhook.py"))


def test_fastapi_app():
    assert run_example("fastapi_app.py", "--demo").split() == ["Hello,", "ada!", "You", "wrote:", "hi", "there"]


def test_durable_finishes_its_sentence_after_kill_9():
    result = subprocess.run([sys.executable, EXAMPLES / "durable.py"], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == [
        "Once upon a time, a lighthouse keeper [kill -9] kept the lamp lit through every storm. ",
        "The task is completed.",
    ]
    assert result.stderr.count("looking up the hero") == 1


def test_refunds():
    denial, question, first_receipt, second_receipt = run_example("refunds.py").splitlines()
    assert "orders:write" in denial and question == "Question: Refund 250 for order 7?"
    assert "refunded_by='ada@example.com', notes=['The parcel was damaged']" in first_receipt
    assert "conversation_total=270" in second_receipt
