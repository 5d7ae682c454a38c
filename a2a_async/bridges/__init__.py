"""Bridges that offer remote A2A agents over another protocol."""
