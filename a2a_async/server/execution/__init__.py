"""Runs skills: turns, leases and recovery."""
