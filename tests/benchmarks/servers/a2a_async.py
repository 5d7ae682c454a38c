"""a2a_async, with its default settings."""

from aiohttp import web

from a2a_async import A2AServer, Agent, InputRequired, SSEStream
from tests.benchmarks.servers.script import dispatch_message, generate_chunks

agent = Agent("Bench")


@agent.skill
async def run_script(task):
    text = task.message.text
    if not dispatch_message(text):
        return InputRequired("More?") if text == "pause" else text
    async for chunk in generate_chunks(text):
        await task.write(chunk)
    return None


async def handle_events(request):
    async with SSEStream() as stream:
        response = await stream.init_response(request)
        async for chunk in generate_chunks(request.query["script"]):
            await stream.send_event("token", chunk)
    return response


def create_app():
    app = web.Application()
    app.router.add_get("/events", handle_events)
    return A2AServer(agent).mount(app)
