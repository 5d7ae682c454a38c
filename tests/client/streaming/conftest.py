import pytest


@pytest.fixture(autouse=True)
def exclude_stalls(stall_free_clock):
    """Scripted peers delay a disconnect briefly, and many of these tests have a short `idle_timeout`."""
