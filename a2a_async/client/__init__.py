"""The A2A client. An event passes from `transports` through a `streaming` strategy and the tracker to the stream."""
