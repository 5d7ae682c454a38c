from tests.sse.conftest import get_logged_errors, sse_server

__all__ = ["get_logged_errors", "sse_server"]
