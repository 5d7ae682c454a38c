"""Conversations: state that the tasks of one context share, under a lock that spans replicas."""
