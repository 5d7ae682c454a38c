"""The benchmark harness, at a minimal size. No test here depends on speed."""

from dataclasses import replace

import pytest

from a2a_async import Agent, Failed
from a2a_async.testing import serve
from tests.benchmarks import throughput, workloads
from tests.benchmarks.operations.cases import CASES
from tests.benchmarks.operations.columns import Column, start_target


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("fan-out", {"subscriber_count": 2, "chunk_count": 3}), ("client-stream", {"stream_count": 2, "chunk_count": 3})],
)
async def test_harness_measures_server_and_client(name, parameters):
    comparison = replace(throughput.COMPARISONS[name], libraries=(throughput.A2A_ASYNC,), parameters=parameters)
    rates = await throughput.measure_rates(comparison, run_count=2, duration=0)
    assert [rate > 0 for rate in rates[throughput.A2A_ASYNC]] == [True, True]


@pytest.mark.parametrize("case", [case for case in CASES if "tokens" not in case.title], ids=lambda case: case.title)
async def test_operation_gets_the_expected_reply(case):
    """The case raises WrongReplyError otherwise."""
    async with start_target(Column(), store_url=None) as target:
        run_case = await case.prepare(target, 2)
        await run_case()


@pytest.mark.parametrize(
    ("chunks", "outcome", "expected_error"),
    [(["word0 "], None, "word1"), (["word1 ", "word0 "], None, "word1"), (["word0 ", "word1 "], Failed(), "FAILED")],
)
async def test_workloads_reject_wrong_reply(chunks, outcome, expected_error):
    agent = Agent("Wrong")

    @agent.skill
    async def write_chunks(task):
        for chunk in chunks:
            await task.write(chunk)
        return outcome

    async with serve(agent) as (_, url), workloads.create_session() as session:
        with pytest.raises(workloads.WrongReplyError, match=expected_error):
            await workloads.run_streams(session, url, stream_count=1, chunk_count=2)
        with pytest.raises(workloads.WrongReplyError):
            await workloads.run_sends(session, url, call_count=1)
