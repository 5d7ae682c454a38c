import pytest

from tests.server.http.ag_ui.client import Thread, start_client_process


@pytest.fixture(scope="session")
def ag_ui_process():
    with start_client_process() as process:
        yield process


@pytest.fixture
def thread(ag_ui_process):
    return Thread(ag_ui_process)
