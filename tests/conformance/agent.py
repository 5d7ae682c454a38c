"""The agent that the A2A conformance kit expects: `python tests/conformance/agent.py PORT [--asgi]`.

It serves the default protocols on PORT, and gRPC on a free port that its card names. On every turn, the longest
matching prefix of the message's id selects the result.
"""

import argparse

import uvicorn
from aiohttp import web

from a2a_async import A2AServer, Agent, AgentSkill, InputRequired, Part
from a2a_async.wire import DEFAULT_PROTOCOLS

FILE_FIELDS = {"filename": "output.txt", "media_type": "text/plain"}
RESULTS_BY_PREFIX = {
    "tck-input-required": InputRequired("More input, please"),
    "tck-artifact-text": "Generated text content",
    "tck-artifact-file": Part(raw=b"Generated file content", **FILE_FIELDS),
    "tck-artifact-file-url": Part(url="http://127.0.0.1/output.txt", **FILE_FIELDS),
    "tck-artifact-data": {"key": "value", "count": 42},
    "": "Done",
}


def select_skill(message):
    return "reply_directly" if message.message_id.startswith("tck-message-response") else "run_scenario"


agent = Agent("Conformance agent", "Acts on the prefix of a message's id", route=select_skill)


@agent.skill
async def run_scenario(task):
    """Pause, or complete with one artifact."""
    return RESULTS_BY_PREFIX[max(filter(task.message.message_id.startswith, RESULTS_BY_PREFIX), key=len)]


@agent.skill(direct=True)
async def reply_directly(task):
    """Answer with a message and no task."""
    return "Direct message response"


def extend_card(card, caller):
    card.skills.append(AgentSkill("extended", "Extended", "Only on the extended card", ["extended"]))
    return card


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--asgi", action="store_true", help="serve HTTP with uvicorn instead of aiohttp")
    parser.add_argument("--protocols", nargs="+", default=DEFAULT_PROTOCOLS, help="the value of `protocols=`")
    arguments = parser.parse_args()
    server = A2AServer(
        agent,
        protocols=arguments.protocols,
        auth=lambda request: "kit",  # The kit lists tasks by a guessable context id, which requires a named caller.
        grpc_address="127.0.0.1:0",
        webhooks=True,
        webhook_networks=["127.0.0.0/8"],
        extended_card=extend_card,
    )
    if arguments.asgi:
        uvicorn.run(server.create_asgi_app(), host="127.0.0.1", port=arguments.port, access_log=False)
    else:
        web.run_app(server.mount(web.Application()), host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
