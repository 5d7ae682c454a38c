"""The frameworks' examples. They run in this process, because importing a framework takes seconds."""

import runpy
from pathlib import Path

import pytest

EXPECTED_OUTPUTS = {
    "langgraph_agent.py": "Publish this note?\ncompleted: Build 7 fixes the login page.\n\nPublished.\n",
    "pydantic_ai_agent.py": "Allow deploy_latest_build?\ncompleted: Deployment(build=7, is_live=True)\n",
    "openai_agents_agent.py": "completed: Pack warm boots.\n",
    "agentscope_agent.py": "Your list: apples\nYour list: apples, bread\n",
}


@pytest.mark.parametrize("filename", EXPECTED_OUTPUTS)
def test_the_example_runs_without_an_api_key(filename, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / filename, run_name="__main__")
    output = capsys.readouterr().out
    assert output.endswith(EXPECTED_OUTPUTS[filename])
    assert '"isError":true' not in output
