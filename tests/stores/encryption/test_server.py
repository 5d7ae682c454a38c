"""`encryption_keys` on a server, judged by the bytes of its database."""

import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_async import Agent, InputRequired, TaskPushNotificationConfig
from a2a_async.server.limits import DAY
from a2a_async.stores.encryption import EncryptionKeyError, registry
from a2a_async.testing import serve, serve_app

OLD_KEY = "old-key-" * 4
NEW_KEY = "new-key-" * 4
SECRETS = [b"secret-saved", b"secret-step", b"secret-conversation", b"secret-token"]

agent = Agent("Vault")


@agent.skill
async def save(task):
    if "value" in task.saved:
        return task.saved["value"].upper()
    task.saved["value"] = "secret-saved"
    async with task.open_conversation() as conversation:
        conversation.saved["value"] = "secret-conversation"
    return InputRequired("Continue?")


@agent.skill(durable=True)
async def record(task):
    value = await task.run_step(lambda: "secret-step", name="fetch")
    await task.request_input("Continue?")
    return value.upper()


@pytest.fixture
async def webhook():
    async def accept_event(request):
        return web.Response()

    app = web.Application()
    app.router.add_post("/", accept_event)
    async with serve_app(app) as url:
        yield TaskPushNotificationConfig(url=url, token="secret-token")


def serve_database(directory, keys):
    settings = {"webhooks": True, "webhook_networks": ["127.0.0.1/32"], "encryption_keys": keys}
    return serve(agent, store=f"sqlite:///{directory}/tasks.db", **settings)


def read_database(directory):
    return b"".join(path.read_bytes() for path in sorted(directory.iterdir()))


@pytest.mark.parametrize("first_keys", [None, [OLD_KEY]], ids=["plaintext", "rotation"])
async def test_paused_tasks_continue_under_a_new_key(tmp_path, webhook, first_keys):
    async with serve_database(tmp_path, first_keys) as (client, url):
        tasks = [await client.run_task(url, "go", skill=skill, webhook=webhook) for skill in ("save", "record")]
    assert [secret for secret in SECRETS if secret in read_database(tmp_path)] == ([] if first_keys else SECRETS)
    async with serve_database(tmp_path, [NEW_KEY, OLD_KEY]) as (client, url):
        answers = [(await client.run_task(url, "yes", task_id=task.id)).text for task in tasks]
        assert [config.url for config in await client.list_webhooks(url, tasks[0])] == [webhook.url]
    assert answers == ["SECRET-SAVED", "SECRET-STEP"]


@pytest.mark.parametrize("keys", [None, [NEW_KEY]], ids=["none", "wrong"])
async def test_a_server_without_the_key_does_not_start_and_changes_nothing(tmp_path, keys):
    async with serve_database(tmp_path, [OLD_KEY]) as (client, url):
        await client.run_task(url, "go", skill="save")
    content = read_database(tmp_path)
    with pytest.raises(EncryptionKeyError, match=r"encrypted with the key \w{16}, which is not among encryption_keys"):
        async with serve_database(tmp_path, keys):
            pass
    assert read_database(tmp_path) == content


async def test_a_key_is_required_until_its_conversations_have_expired(tmp_path, monkeypatch):
    async with serve_database(tmp_path, [OLD_KEY]) as (client, url):
        await client.run_task(url, "go", skill="save")
    monkeypatch.setattr(registry, "time", SimpleNamespace(time=lambda: time.time() + 29 * DAY))
    with pytest.raises(EncryptionKeyError):
        async with serve_database(tmp_path, [NEW_KEY]):
            pass
