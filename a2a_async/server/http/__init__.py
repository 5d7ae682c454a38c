"""The HTTP front ends: they translate requests into service calls."""
