"""Helpers for testing an agent, and code that calls one, over real loopback connections."""

from a2a_async.testing.durability import DurabilityReport, check_durability
from a2a_async.testing.proxy import FlakyProxy
from a2a_async.testing.serving import Served, serve, serve_app

__all__ = ["DurabilityReport", "FlakyProxy", "Served", "check_durability", "serve", "serve_app"]
