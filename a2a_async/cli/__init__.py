"""The `a2a-async` command. Its modules import the library lazily, so that `--help` starts quickly."""

import sys
from importlib.util import find_spec

lazy from a2a_async.cli.commands import command_group
lazy from a2a_async.cli.exit_codes import run_command

__all__ = ["main"]


def main() -> None:
    """Run the command in `sys.argv`, and exit with one of the codes in docs/cli.md."""
    if not (find_spec("click") and find_spec("rich")):
        print("a2a-async needs the extra 'cli'; in a clone: pip install '.[cli]'", file=sys.stderr)
        sys.exit(2)
    sys.exit(run_command(command_group))
