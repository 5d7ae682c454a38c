"""Follows tasks and event streams across disconnects."""
