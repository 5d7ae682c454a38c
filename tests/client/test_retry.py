"""Exponential backoff and the `retry` option."""

from functools import partial

from a2a_async import HTTPStatusError, Retry, UnavailableError
from a2a_async.client.retry import Backoff
from tests.agents import FAST_RETRY
from tests.client.peers import AGENT_URL, get_sent_requests


def test_backoff_delay_grows_with_jitter_and_honors_retry_after():
    backoff = Backoff(Retry(first_delay=1, max_delay=8))
    delays = [backoff.record_failure(UnavailableError("", retry_after=None)) for _ in range(6)]
    assert all(
        upper_bound / 2 <= pause <= upper_bound for pause, upper_bound in zip(delays, (1, 2, 4, 8, 8, 8), strict=True)
    )
    assert len(set(delays)) == 6
    assert backoff.record_failure(UnavailableError("", retry_after=20)) >= 20
    backoff.min_delay = 30
    assert backoff.take_delay() == 30
    assert backoff.record_failure(UnavailableError("", retry_after=3600)) is None
    assert Retry().patience > 60


async def test_calls_are_retried_only_with_retry_option(mock_http, client):
    for status in (503, 503, 502, 200, 503, 503, 400):
        mock_http.get(f"{AGENT_URL}/tasks/t", status=status, payload={"state": "working"})
    get = partial(client.get_task_status, AGENT_URL, "t", protocol="plain")
    for retry, requests, succeeds in ((None, 1, False), (FAST_RETRY, 4, True), (1, 6, False), (FAST_RETRY, 7, False)):
        try:
            result = await get(retry=retry)
        except HTTPStatusError:
            result = None
        assert (bool(result), len(get_sent_requests(mock_http, "GET", f"{AGENT_URL}/tasks/t"))) == (succeeds, requests)
