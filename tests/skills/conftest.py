from tests.fixtures import check_leaks_and_errors, protocol, scripted_agent  # noqa: F401
