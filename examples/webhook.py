"""Submit a task and receive its events by webhook, with no open connection to the agent."""

import asyncio
import secrets

from aiohttp import web

from a2a_async import Agent, TaskContext, TaskEvent, TaskPushNotificationConfig, TaskStatusUpdateEvent, WebhookReceiver
from a2a_async.testing import serve, serve_app

agent = Agent("Adder", "Sums a list of numbers")


@agent.skill
async def add_numbers(task: TaskContext):
    await task.progress("adding", 0)
    return f"The sum is {sum(task.message.data)}"


async def main() -> None:
    task_finished = asyncio.Event()
    token = secrets.token_urlsafe()

    async def print_event(event: TaskEvent) -> None:
        print(f"{type(event).__name__:24} {getattr(event, 'state', '')!s:10} {event.text}")
        if isinstance(event, TaskStatusUpdateEvent) and event.state.terminal:
            task_finished.set()

    app = web.Application()
    WebhookReceiver(print_event, token=token).mount(app, "/webhook")
    async with (
        serve_app(app) as receiver_url,
        # Webhooks reach only public addresses, unless a network is listed.
        serve(agent, webhooks=True, webhook_networks=["127.0.0.1/32"]) as (client, url),
    ):
        webhook = TaskPushNotificationConfig(url=f"{receiver_url}/webhook", token=token)
        await client.submit_task(url, [1, 2, 39], webhook=webhook)
        await task_finished.wait()


if __name__ == "__main__":
    asyncio.run(main())
