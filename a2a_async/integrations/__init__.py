"""Integrations with agent frameworks. Each needs the extra of its name; `core` is what they share."""
