"""google-adk agents on a scripted model.

/agent           an A2A agent that thinks, then answers with the user messages of its session
POST /delegate   runs a RemoteA2aAgent for {url, texts, mode}, and returns the result of each turn
"""

import warnings

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from hosting import SOCKET, run_server
from starlette.responses import JSONResponse

warnings.simplefilter("ignore")  # Every A2A class of google-adk warns that it is experimental.


class ScriptedModel(BaseLlm):
    """Calls the agent's tool if it has one and repeats the result; otherwise lists the user's messages."""

    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        last_part = llm_request.contents[-1].parts[0]
        if last_part.function_response:
            parts = [types.Part(text=last_part.function_response.response["result"])]
        elif llm_request.tools_dict:
            parts = [types.Part.from_function_call(name="remote", args={"request": last_part.text})]
        else:
            texts = [content.parts[0].text for content in llm_request.contents if content.role == "user"]
            parts = [types.Part(text="Private reasoning.", thought=True), types.Part(text=f"got {' + '.join(texts)}")]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


async def run_turn(runner, session, text):
    message = types.Content(role="user", parts=[types.Part(text=text)])
    events = [event async for event in runner.run_async(user_id="u", session_id=session.id, new_message=message)]
    final_event = [event for event in events if event.is_final_response() and event.content][-1]
    return "".join(part.text or "" for part in final_event.content.parts if not part.thought)


async def delegate(request):
    params = await request.json()
    agent = RemoteA2aAgent("remote", f"{params['url']}/.well-known/agent-card.json")
    if params["mode"] == "tool":
        agent = LlmAgent(name="caller", model=ScriptedModel(), tools=[AgentTool(agent)])
    runner = InMemoryRunner(agent)
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
    return JSONResponse([await run_turn(runner, session, text) for text in params["texts"]])


peer = LlmAgent(name="peer", description="Lists the user's messages", model=ScriptedModel())
app = to_a2a(peer, host="127.0.0.1", port=SOCKET.getsockname()[1], rpc_path="agent")
app.add_route("/delegate", delegate, methods=["POST"])
run_server(app)
