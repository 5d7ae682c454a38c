"""`python -m a2a_async.cli`."""

from a2a_async.cli import main

main()
