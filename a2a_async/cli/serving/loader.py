"""Imports the object that `a2a-async serve` names, and builds its server."""

import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

import click

from a2a_async import A2AServer, Agent, BearerAuth
from a2a_async.cli.parameters import get_auth_token
from a2a_async.cli.serving.options import DEFAULT_STORE, ServeOptions
from a2a_async.integrations.autodetect import is_framework_agent, wrap_framework_agent


def load_server(options: ServeOptions) -> tuple[A2AServer, list[str]]:
    """Return the server for `options.target`, and the notices to print at startup.

    Raises:
        click.UsageError: If the target cannot be imported or served with these options.
    """
    target = _load_target(options.target, options.verbose)
    notices = []
    if isinstance(target, Agent):
        server = _build_server(target, options)
        if not options.store:
            notices.append(f"Tasks are stored in {DEFAULT_STORE}")
    else:
        _reject_ignored_settings(target, options)
        server = target
    _check_server(server, options)
    return server, notices


def _reject_ignored_settings(server: A2AServer, options: ServeOptions) -> None:
    """A server that is already built would ignore these settings. It may have read the keys itself."""
    settings = {
        "store=": options.store,
        "files=": options.files,
        "auth=": options.require_token,
        "public_url=": options.public_url,
        "ag_ui=True": options.ag_ui,
        "the keys of A2A_ENCRYPTION_KEYS as encryption_keys=": _get_encryption_keys() and not server.is_encrypted,
    }
    if names := [name for name, is_given in settings.items() if is_given]:
        raise click.UsageError(f"{options.target} is an A2AServer, so give it {', '.join(names)} in code")


def _get_encryption_keys() -> list[str] | None:
    return os.environ.get("A2A_ENCRYPTION_KEYS", "").replace(",", " ").split() or None


def _check_server(server: A2AServer, options: ServeOptions) -> None:
    if not server.agent.skills:
        raise click.UsageError(f"The agent {server.agent.name!r} has no skill. Add one with @agent.skill")
    if (options.worker_count or 1) > 1 and server.store.volatile_id:
        raise click.UsageError(
            f"--workers {options.worker_count} needs a shared store, such as {DEFAULT_STORE}: "
            "with the memory store, each worker would see only its own tasks"
        )


def _load_target(target: str, verbose: bool) -> Agent | A2AServer:
    module_name, _, attribute_name = target.rpartition(":")
    if not (module_name and attribute_name.isidentifier()):
        module_name = target
        attribute_name = "agent"
    module = _import_module(module_name, verbose)
    value = getattr(module, attribute_name, None)
    if isinstance(value, Agent | A2AServer):
        return value
    if is_framework_agent(value):
        return wrap_framework_agent(value)
    candidate_names = [
        name
        for name, value in vars(module).items()
        if isinstance(value, Agent | A2AServer) or is_framework_agent(value)
    ]
    raise click.UsageError(
        f"{getattr(module, '__file__', None) or module_name} has no Agent or A2AServer named {attribute_name!r}"
        + (f". It has: {', '.join(candidate_names)}" if candidate_names else "")
    )


def _import_module(module_name: str, verbose: bool) -> ModuleType:
    """Import a module from the working directory or `sys.path`, or the file `module_name` if it ends in `.py`."""
    directory = Path.cwd()
    if module_name.endswith(".py"):
        path = Path(module_name).absolute()
        if not path.is_file():
            raise click.UsageError(f"There is no file {module_name}")
        directory = path.parent
        module_name = path.stem
    sys.path.insert(0, str(directory))
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        raise click.UsageError(f"Cannot import {module_name}: {_describe_import_error(error)}") from None


def _describe_import_error(error: Exception) -> str:
    """Describe `error`, with the location of the last module-level statement in its traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno}; -v shows the traceback)" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def _build_server(agent: Agent, options: ServeOptions) -> A2AServer:
    token = get_auth_token()
    if options.require_token and not token:
        raise click.UsageError("--require-token needs a token in A2A_TOKEN")
    try:
        return A2AServer(
            agent,
            store=None if options.store == "memory" else options.store or DEFAULT_STORE,
            files=options.files,
            encryption_keys=_get_encryption_keys(),
            public_url=options.public_url,
            health=True,
            ag_ui=options.ag_ui,
            auth=BearerAuth({token: "caller"}) if options.require_token and token else None,
        )
    except (ValueError, ModuleNotFoundError) as error:
        raise click.UsageError(str(error)) from None
