from tests.fixtures import check_leaks_and_errors, protocol, scripted_agent, serve  # noqa: F401
