"""Converts a framework's events and relays them to a sink."""

from a2a_async.pipeline.adapter import EventAdapter
from a2a_async.pipeline.relay import RelayEnd, relay

__all__ = ["EventAdapter", "RelayEnd", "relay"]
