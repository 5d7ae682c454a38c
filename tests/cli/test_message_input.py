import json
import os
from pathlib import Path

import pytest

VALUE = {"city": "Zürich", "n": 2**70, "x": 0.1, "none": None}
SAVED = json.dumps(VALUE, indent=2, ensure_ascii=False).replace("\n", "\r\n") + "\r\n"


@pytest.fixture
def send_and_receive(run_cli, server_url, agent):
    def send_message(*arguments, **settings):
        assert run_cli("send", server_url, *arguments, **settings)[::2] == (0, "")
        return agent.received[-1]

    return send_message


@pytest.mark.parametrize(
    ("words", "stdin", "text"),
    [
        ([], b"yes\n", "yes"),
        ([], b"\xef\xbb\xbfyes\r\n", "yes"),
        (["-"], b"one\n\ntwo\n", "one\n\ntwo\n"),
        (["Sum", "up", "-"], b"this", "Sum up\n\nthis"),
        (["--", "--not", "options"], b"", "--not options"),
    ],
)
def test_text(send_and_receive, words, stdin, text):
    assert send_and_receive(*words, stdin=stdin).message.text == text


@pytest.mark.parametrize("early", [b"document", b""], ids=["waiting", "yet-to-come"])
def test_piped_input_that_is_not_sent_is_reported_and_left_unread(start_cli, server_url, early):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as pipe:
        os.write(writer, early)
        os.close(writer)
        out, err = start_cli("send", server_url, "hello", stdin=pipe).communicate()
        assert (out, pipe.read()) == (b"hello\n", early)
    assert b"standard input is not sent" in err


def test_files(send_and_receive):
    Path("in").mkdir()
    Path("in/a.png").write_bytes(bytes(range(256)))
    Path("b.csv.gz").write_bytes(b"")
    parts = send_and_receive("-f", "in/a.png", "-f", "b.csv.gz", "-f", "-", stdin=b"\xff").message.parts
    assert [(part.filename, part.media_type, part.raw) for part in parts] == [
        ("a.png", "image/png", bytes(range(256))),
        ("b.csv.gz", "application/octet-stream", b""),
        (None, "application/octet-stream", b"\xff"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_data_as_editors_save_it(send_and_receive, encoding):
    Path("d.json").write_bytes(saved := SAVED.encode(encoding))
    parts = send_and_receive("-d", "@d.json", "-d", "d.json", "-d", "-", "-d", SAVED, stdin=saved).message.parts
    assert [part.data for part in parts] == [VALUE] * 4


def test_inline_json_wins_over_a_file_of_that_name(send_and_receive):
    Path("1").write_text("2")
    parts = send_and_receive("-d", "1", "-d", "@1", "-d", "null", "-d", json.dumps("x" * 5000)).message.parts
    assert [part.data for part in parts] == [1, 2, None, "x" * 5000]


def test_context_and_metadata(send_and_receive):
    task = send_and_receive("x", "--context", "c" * 32, "--metadata", '{"a": 1}')
    assert (task.context_id, task.metadata["a"]) == ("c" * 32, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"a": 1 // why\n}', "line 2, column 8, before '// why'"),
        (b"", "is not JSON"),
        (b'{"a": 1}\n{"a": 2}', "Extra data at line 2"),
        (b'{"a": 1, "a": 2}', "the key 'a' is given twice"),
        (b"[NaN]", "NaN is not a number"),
        (b"[1e999]", "1e999 is not a number"),
        ('"Zürich"'.encode("cp1252"), "Save it as UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        (rb'"\ud800"', "surrogate"),
    ],
)
def test_bad_data_is_rejected_with_its_cause(run_cli, server_url, agent, content, cause):
    Path("d.json").write_bytes(content)
    code, message = run_cli("send", server_url, "-d", "@d.json").get_error()
    assert (code, cause in message, agent.received) == (2, True, []), message


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], b"", "nothing to send"),
        ([""], b"", "nothing to send"),
        ([], b"\xff", "use --file -"),
        (["-", "-d", "-"], b"1", "only once"),
        (["-f", "gone.pdf"], b"", "Cannot read gone.pdf: No such file"),
        (["-f", "~$gone.docx"], b"", "Cannot read ~$gone.docx: No such file"),
        (["-f", "."], b"", "Cannot read .: Is a directory"),
        (["-d", "gone.json"], b"", "neither a file nor JSON"),
        (["x", "--metadata", "[]"], b"", "must be a JSON object"),
        (["x", "--task", ""], b"", "is empty"),
        (["x", "--timeout", "nan"], b"", "positive number"),
        (["x", "-H", "secret"], b"", "'Name: value'"),
        (["x", "--detach", "-o", "out"], b"", "does not wait"),
        (["x", "--nope"], b"", "No such option"),
    ],
)
def test_bad_usage_sends_nothing(run_cli, server_url, agent, arguments, stdin, cause):
    code, message = run_cli("send", server_url, *arguments, stdin=stdin).get_error()
    assert (code, cause in message, agent.received) == (2, True, []), message
