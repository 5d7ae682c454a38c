"""Strands agents on a scripted model.

/agent           an A2A agent that answers with the user messages of its context, in the default streaming mode
/compliant       the same with `enable_a2a_compliant_streaming`
POST /delegate   runs an A2AAgent for {url, texts}, and returns the result of each turn
"""

import warnings

from hosting import URL, run_server
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from strands import Agent
from strands.agent.a2a_agent import A2AAgent
from strands.models import Model
from strands.multiagent.a2a import A2AServer

warnings.simplefilter("ignore")  # Strands warns that its default streaming mode is not compliant.


class ScriptedModel(Model):
    """Streams `got` and the user's messages, one character per delta."""

    def update_config(self, **model_config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *arguments, **options):
        texts = [message["content"][0]["text"] for message in messages if message["role"] == "user"]
        yield {"messageStart": {"role": "assistant"}}
        for character in f"got {' + '.join(texts)}":
            yield {"contentBlockDelta": {"delta": {"text": character}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def create_agent(context_id):
    return Agent(ScriptedModel(), name="peer", description="Lists the user's messages", callback_handler=None)


def mount_server(path, **options):
    server = A2AServer(agent_factory=create_agent, http_url=URL + path, serve_at_root=True, **options)
    return Mount(path, server.to_starlette_app())


async def delegate(request):
    params = await request.json()
    agent = A2AAgent(params["url"])
    results = [await agent.invoke_async(text) for text in params["texts"]]
    return JSONResponse(["".join(block["text"] for block in result.message["content"]) for result in results])


routes = [
    mount_server("/agent"),
    mount_server("/compliant", enable_a2a_compliant_streaming=True),
    Route("/delegate", delegate, methods=["POST"]),
]
run_server(Starlette(routes=routes))
