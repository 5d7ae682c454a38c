"""A local web page that calls any A2A agent and shows what it does. Requires the extra `inspector`."""

from a2a_async.inspector.app import serve_inspector
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.settings import ConnectionSettings

__all__ = ["ConnectionSettings", "InspectorLimits", "serve_inspector"]
