"""The blocking client: A2AClient on an event loop in a background thread."""
