"""Task logs: buffering, appending, reading and following events."""
