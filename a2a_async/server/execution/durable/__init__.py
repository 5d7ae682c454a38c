"""Durable skills: the step journal, and replaying a skill from it."""
