"""Serving an agent. An event goes from `execution` through `event_log` and `service` to `http` or `grpc`."""
