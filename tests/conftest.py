"""Makes the tests independent of process stalls, random seeds and the timing of garbage collection."""

import gc
import time

import pytest
from hypothesis import HealthCheck, settings

from tests.clock import MonotonicClock

CLOCK = MonotonicClock()
time.monotonic = CLOCK.get_time  # before any module of the package imports it

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
async def stall_free_clock():
    """Use it where a test has a short timeout that must not expire."""
    with CLOCK.exclude_stalls():
        yield


@pytest.fixture(autouse=True)
def collect_garbage():
    """Finalize a test's garbage in its own teardown, so that its warnings and log records fail no later test."""
    yield
    gc.collect()
    gc.freeze()  # The next collection then traverses only the next test's objects.
