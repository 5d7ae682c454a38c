"""The skills whose journals and conversations are in the dumps. Their steps' names and arguments are fixed."""

import secrets

from a2a_async import A2AServer, Agent, BearerAuth, Limits
from tests.stores.replica import TOKEN

CENTURY = 100 * 365 * 24 * 3600
RETENTION = {"finished_ttl": CENTURY, "paused_ttl": CENTURY, "conversation_ttl": CENTURY}
ENCRYPTION_KEY = "a-key-for-tests-that-protects-nothing-0123456789"
NAMESPACE_OPTIONS = {"Durable": {}, "Encrypted": {"encryption_keys": [ENCRYPTION_KEY]}}

agent = Agent("Durable")


async def build_image(version: str) -> dict[str, str]:
    """Its result differs if it runs again."""
    return {"tag": f"{version}-{secrets.token_hex(4)}"}


@agent.skill(durable=True)
async def release(task):
    """Builds an image, and deploys it once approved."""
    image = await task.run_step(build_image, task.message.text, name="build")
    await task.write(f"built {image['tag']}. ")
    answer = await task.request_input("Deploy?")
    await task.write(f"{answer.text} {image['tag']}")


@agent.skill
async def chat(task):
    """Answers with the first message of the conversation, which it saved, and the conversation's length."""
    async with task.open_conversation() as conversation:
        first_text = conversation.saved.setdefault("first_text", task.message.text)
        return f"{first_text} {len(conversation.messages)}"


def create_durable_server(store, namespace):
    options = {"auth": BearerAuth({TOKEN: "ada"}), "limits": Limits(**RETENTION), **NAMESPACE_OPTIONS[namespace]}
    return A2AServer(agent, store=store, namespace=namespace, **options)
