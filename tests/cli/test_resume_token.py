"""`--resume` tokens that release 0.1.0 printed (format 1). Never regenerate them."""

import json

import pytest

from a2a_async.cli.output.resume_token import join_resume_token, split_resume_token

STREAM_TOKEN = (
    "WzEsInQiLCJjIiwiVEFTS19TVEFURV9XT1JLSU5HIiwxMzAxOTQxNjM2LG51bGwsdHJ1ZSxmYWxzZSx7InRleHQiOlsxMSwzMjQxOTQyNTIwXX1d"
)
# Printed after "héllo, wor".
ONE_ARTIFACT_TOKEN = f"10:3241942520:1:0:text:{STREAM_TOKEN}"
# Printed after "first\n" of the artifact "a" and "sec" of the artifact "b: ü/2".
TWO_ARTIFACT_TOKEN = (
    "3:1707581467:1:0:b%3A%20%C3%BC/2:WzEsInQiLCJjIiwiVEFTS19TVEFURV9XT1JLSU5HIiwxMzAxOTQxNjM2LG51bGwsdHJ1ZSxmYWxzZSx7"
    "ImEiOls2LDMzNDM1NjE1MTRdLCJiOiDDvC8yIjpbMywxNzA3NTgxNDY3XX1d"
)


def build_completed_task(texts_by_id):
    artifacts = [{"artifactId": artifact_id, "parts": [{"text": text}]} for artifact_id, text in texts_by_id.items()]
    return {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts}


@pytest.mark.parametrize(
    ("token", "texts_by_id", "expected_output"),
    [
        (ONE_ARTIFACT_TOKEN, {"text": "héllo, world"}, "ld\n"),
        (ONE_ARTIFACT_TOKEN, {"text": "héllo, wor", "next": "more"}, "\nmore\n"),
        (TWO_ARTIFACT_TOKEN, {"a": "first\n", "b: ü/2": "second"}, "ond\n"),
    ],
)
def test_a_released_token_prints_only_the_remainder(run_cli, serve_fixed_result, token, texts_by_id, expected_output):
    arguments = serve_fixed_result(build_completed_task(texts_by_id))
    assert run_cli("watch", *arguments, "t", f"--resume={token}") == (0, expected_output, "")
    assert join_resume_token(*split_resume_token(token)) == token


def test_a_released_json_token_prints_only_the_remainder(run_cli, serve_fixed_result):
    arguments = serve_fixed_result(build_completed_task({"text": "héllo, world"}))
    first_line = run_cli("watch", *arguments, "t", "--json", f"--resume={STREAM_TOKEN}").out.splitlines()[0]
    assert json.loads(first_line)["artifactUpdate"]["artifact"]["parts"] == [{"text": "ld"}]


def test_the_token_flag_joins_the_next_artifact(run_cli, serve_fixed_result):
    token = ONE_ARTIFACT_TOKEN.replace(":1:0:", ":1:0t:")
    arguments = serve_fixed_result(build_completed_task({"text": "héllo, wor", "next": "ld"}))
    assert run_cli("watch", *arguments, "t", f"--resume={token}") == (0, "ld\n", "")
    assert join_resume_token(*split_resume_token(token)) == token
