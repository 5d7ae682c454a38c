"""Every test with a `protocol` also runs on the protocols that a server does not offer by default."""

from functools import partial

import pytest

from a2a_async.wire import GRPC_PROTOCOLS
from tests.agents import PROTOCOLS
from tests.fixtures import check_leaks_and_errors, scripted_agent  # noqa: F401
from tests.front_ends import FRONT_ENDS

OPTIONAL_PROTOCOLS = ["rest-0.3", *GRPC_PROTOCOLS]


@pytest.fixture(params=[*PROTOCOLS, *OPTIONAL_PROTOCOLS])
def protocol(request):
    return request.param


@pytest.fixture(params=FRONT_ENDS)
def serve(request):
    """`a2a_async.testing.serve` on each HTTP front end, which also offers the test's `protocol`."""
    protocol = request.getfixturevalue("protocol") if "protocol" in request.fixturenames else None
    if protocol not in OPTIONAL_PROTOCOLS:
        return FRONT_ENDS[request.param]
    settings = {"grpc_address": "127.0.0.1:0"} if protocol in GRPC_PROTOCOLS else {}
    return partial(FRONT_ENDS[request.param], protocols=[*PROTOCOLS, protocol], **settings)
