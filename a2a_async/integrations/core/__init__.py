"""The behavior that all the integrations share. Nothing here imports a framework."""
