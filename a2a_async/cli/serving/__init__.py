"""What `a2a-async serve` runs: the loader, the application and the worker processes."""
