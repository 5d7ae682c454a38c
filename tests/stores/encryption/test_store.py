import time

import pytest

from a2a_async.stores import Entry, MemoryStore, WebhookRecord, store_from_url
from a2a_async.stores.encryption import EncryptedStore, EncryptionKeyError
from tests.stores.records import append_to, create_task, read_all

OLD_KEY = "old-key-" * 4
NEW_KEY = "new-key-" * 4
SECRET = b"hunter2"
DAY = 24 * 3600


async def write_private_data(store):
    webhook = WebhookRecord("t", "a", SECRET, 0)
    values = {"saved": SECRET, "checkpoint": b"fold"}
    head = await create_task(store, "t", b"event", journal=SECRET, values=values, webhook=webhook)
    await store.put_webhook(WebhookRecord("t", "b", SECRET, 0))
    await store.swap_entry("kind:name", "", Entry(SECRET, "1", 2e9))
    return head


async def read_private_data(store):
    return [
        (await store.load_task("t", ["saved"])).values["saved"],
        await read_all(store.read_journal),
        *[webhook.config for webhook in await store.list_webhooks("t")],
        (await store.acquire_webhook_lease("t", "a", "holder", 0, 1)).config,
        (await store.get_entry("kind:name")).value,
    ]


def wrap_store(store, *keys):
    return EncryptedStore(store, keys, DAY)


async def test_private_data_is_encrypted_in_every_store(store):
    await write_private_data(wrap_store(store, OLD_KEY))
    assert not any(SECRET in data for data in await read_private_data(store))
    assert await read_private_data(wrap_store(store, OLD_KEY)) == [SECRET] * 6
    assert (await store.load_task("t", ["checkpoint"])).values == {"checkpoint": b"fold"}


async def test_plaintext_and_both_keys_are_read_in_one_journal(store):
    head = await write_private_data(store)
    assert await read_private_data(wrap_store(store, OLD_KEY)) == [SECRET] * 6
    head = await append_to(wrap_store(store, OLD_KEY), head, journal=b" old")
    rotated_store = wrap_store(store, NEW_KEY, OLD_KEY)
    await append_to(rotated_store, head, journal=b" new", values={"saved": b""})
    assert await read_all(rotated_store.read_journal) == SECRET + b" old new"
    assert (await rotated_store.load_task("t", ["saved"])).values == {}
    with pytest.raises(EncryptionKeyError, match=r"journal of task t needs the key [0-9a-f]{16}"):
        await read_all(wrap_store(store, NEW_KEY).read_journal)


async def test_reading_an_entry_moves_it_to_the_new_key(open_store):
    store = await open_store(MemoryStore())
    await write_private_data(wrap_store(store, OLD_KEY))
    entry = await wrap_store(store, NEW_KEY, OLD_KEY).get_entry("kind:name")
    assert await wrap_store(store, NEW_KEY).get_entry("kind:name") == entry == Entry(SECRET, "1", 2e9)


@pytest.mark.parametrize(
    ("key", "modify"),
    [
        ("kind:other", bytes),
        ("kind:name", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("kind:name", lambda data: data[:20]),
    ],
    ids=["moved", "modified", "truncated"],
)
async def test_altered_ciphertext_is_an_error(open_store, key, modify):
    store = await open_store(MemoryStore())
    await write_private_data(wrap_store(store, OLD_KEY))
    entry = await store.get_entry("kind:name")
    assert await store.swap_entry(key, "1" if key == "kind:name" else "", Entry(modify(entry.value), "2", 2e9))
    with pytest.raises(EncryptionKeyError, match="failed authentication"):
        await wrap_store(store, OLD_KEY).get_entry(key)


async def test_a_key_is_required_until_its_data_has_expired(shared_url, open_store, monkeypatch):
    await open_store(wrap_store(store_from_url(shared_url), OLD_KEY))
    plain_store = await open_store(shared_url)
    registry = await plain_store.get_entry("encryption:keys")
    with pytest.raises(EncryptionKeyError, match="Keep that key in the list until"):
        await open_store(wrap_store(store_from_url(shared_url), NEW_KEY))
    assert await plain_store.get_entry("encryption:keys") == registry
    await open_store(wrap_store(store_from_url(shared_url), NEW_KEY, OLD_KEY.encode() + b"\n"))
    later = time.time() + 2 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    await open_store(wrap_store(store_from_url(shared_url), NEW_KEY))


@pytest.mark.parametrize(
    ("keys", "error_type"), [(OLD_KEY, TypeError), ([None], TypeError), ([], ValueError), (["hunter2"], ValueError)]
)
def test_invalid_keys_are_rejected_without_quoting_them(keys, error_type):
    with pytest.raises(error_type, match="encryption_keys") as caught:
        EncryptedStore(MemoryStore(), keys, DAY)
    assert "hunter2" not in str(caught.value)
