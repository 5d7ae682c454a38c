"""Converts a skill's exception to the status that the caller receives."""

import traceback

from a2a_async.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    ReplayMismatchError,
    StepInterruptedError,
    UnsupportedOperationError,
)

SKILL_FAILED = "The agent failed while working on this task"

_REJECTIONS = (InvalidParamsError, ContentTypeNotSupportedError, UnsupportedOperationError)
_CLIENT_PACKAGES = ("a2a_async.client", "a2a_async.wire")


def is_rejection(error: BaseException) -> bool:
    """Return whether a skill raised `error` to reject its request, as opposed to receiving it from another agent."""
    if not isinstance(error, _REJECTIONS):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return not any(module.startswith(_CLIENT_PACKAGES) for module in modules)


def describe_failure(error: BaseException, *, debug: bool) -> str:
    """Return the reason for the caller. The text of an arbitrary exception may contain secrets."""
    if is_rejection(error) or isinstance(error, ReplayMismatchError | StepInterruptedError):
        reason = str(error)
    elif debug:
        reason = f"{SKILL_FAILED}:\n{''.join(traceback.format_exception(error))}"
    else:
        return SKILL_FAILED
    return reason[:10_000].encode(errors="backslashreplace").decode()
