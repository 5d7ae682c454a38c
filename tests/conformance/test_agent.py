"""The conformance kit's agent starts, and implements the kit's scenarios."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from a2a_async import A2AClient, Message, Part, TaskState
from tests.support import find_free_port


@pytest.fixture(scope="module")
def url():
    port = find_free_port()
    command = [sys.executable, "-u", Path(__file__).with_name("agent.py"), str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert b"Running on" in process.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("protocol", ["1.0", "rest", "grpc"])
async def test_longest_prefix_of_message_id_selects_the_result(url, protocol):
    prefixes = ["artifact-text", "artifact-file", "artifact-file-url", "artifact-data", "message-response"]
    async with A2AClient(protocol=protocol) as client:

        def send_message(prefix, **options):
            return client.run_task(url, Message([Part("hello")], message_id=f"tck-{prefix}-1"), **options)

        text, file, file_url, data, reply = await asyncio.gather(*map(send_message, prefixes))
        paused = await send_message("input-required")
        answered = await send_message("anything", task_id=paused.id)
    assert text.text == "Generated text content"
    assert file.artifacts[0].parts[0].raw and file.artifacts[0].parts[0].filename == "output.txt"
    assert file_url.artifacts[0].parts[0].url
    assert data.data == {"key": "value", "count": 42}
    assert (reply.id, reply.text) == ("", "Direct message response")
    assert (paused.state, answered.state) == (TaskState.INPUT_REQUIRED, TaskState.COMPLETED)


async def test_card_offers_three_bindings_and_every_capability(url):
    async with A2AClient() as client:
        card = await client.discover(url)
        extended = await client.get_extended_card(url)
    assert [interface.protocol_binding for interface in card.supported_interfaces[:3]] == [
        "JSONRPC",
        "HTTP+JSON",
        "GRPC",
    ]
    assert card.capabilities.streaming and card.capabilities.push_notifications
    assert len(extended.skills) == len(card.skills) + 1
