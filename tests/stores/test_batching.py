import asyncio

from a2a_async.stores import batching


def create_batcher(batches):
    async def execute_batch(calls):
        batches.append(calls)
        await asyncio.sleep(0.001)  # The commit delay is a multiple of the round trip's time.
        return calls

    return batching.RequestBatcher(execute_batch, has_commit_delay=True)


async def test_the_batch_after_a_busy_one_starts_when_as_many_calls_have_arrived(monkeypatch):
    monkeypatch.setattr(batching, "_MAX_COMMIT_DELAY", 3600)
    monkeypatch.setattr(batching, "_MAX_DELAY_PER_ROUND_TRIP", 10**9)
    batches = []
    batcher = create_batcher(batches)
    assert [await batcher.submit_call(call) for call in "ab"] == ["a", "b"]  # A single caller is never delayed.
    await asyncio.gather(*map(batcher.submit_call, "cde"))
    results = []
    for call in "fgh":
        results.append(batcher.submit_call(call))
        await asyncio.sleep(0)
    assert await asyncio.gather(*results) == ["f", "g", "h"]
    await batcher.close()
    assert list(map("".join, batches)) == ["a", "b", "cde", "fgh"]


async def test_the_commit_delay_ends_if_no_more_calls_arrive():
    batcher = create_batcher([])
    await asyncio.gather(*map(batcher.submit_call, "abc"))
    assert await batcher.submit_call("d") == "d"
    await batcher.close()
