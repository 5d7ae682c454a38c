from tests.sse.conftest import *  # noqa: F403
