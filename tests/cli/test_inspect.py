"""`a2a-async inspect` and `serve --inspect`. tests/inspector has the tests of the page."""

import json
import shutil
import sys
from pathlib import Path
from urllib.request import Request, urlopen

from a2a_async import BearerAuth
from a2a_async.testing import serve


def read_workspace(address):
    """Return the inspector's workspace once it has loaded the card."""
    base_url, _, token = address.partition("#token=")
    version = 0
    while True:
        request = Request(f"{base_url}api/changes?since={version}", headers={"Authorization": f"Bearer {token}"})
        with urlopen(request) as response:
            changes = json.load(response)
        version = changes["version"]
        for workspace in changes["items"]:
            if workspace["connection"] and not workspace["isConnecting"]:
                return workspace


def test_inspect_opens_a_browser_and_uses_the_token(start_cli, background_loop, agent, monkeypatch):
    url = background_loop.enter_context(serve(agent, auth=BearerAuth({"secret-token": "ann"}))).url
    monkeypatch.setenv("A2A_TOKEN", "secret-token")
    monkeypatch.setenv("BROWSER", "echo opened %s")
    process = start_cli("inspect", url, "--protocol=rest")
    address = process.stdout.readline().decode().removeprefix("Inspector at ").strip()
    assert process.stdout.readline().decode().split() == ["opened", address]
    workspace = read_workspace(address)
    connection = workspace["connection"]
    assert (connection["error"], connection["card"]["name"], workspace["hasSteps"]) == (None, agent.name, False)
    assert connection["settings"]["protocol"] == "rest"
    process.terminate()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_serve_inspect_connects_to_the_served_agent(start_cli):
    shutil.copy(Path(__file__).with_name("sample_agent.py"), "served.py")
    process = start_cli("serve", "served", "--port=0", "--store=memory", "--inspect", "--no-open")
    address = process.stdout.readline().decode().split()[-1]
    agent_url = process.stdout.readline().decode().split()[-1]
    workspace = read_workspace(address)
    connection = workspace["connection"]
    assert (connection["error"], connection["settings"]["url"], workspace["hasSteps"]) == (None, agent_url, True)
    process.terminate()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_usage_errors_name_their_cause(run_cli, monkeypatch):
    Path("keys.json").write_text("[]")
    assert "JSON Web Key Set" in run_cli("inspect", "--card-keys=keys.json").get_error()[1]
    assert "--workers" in run_cli("serve", "served", "--inspect", "--workers=2").get_error()[1]
    monkeypatch.setitem(sys.modules, "nh3", None)
    assert "pip install '.[inspector]'" in run_cli("inspect").get_error()[1]
