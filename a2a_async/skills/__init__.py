"""The API that agent authors use: agents, the task context and outcomes."""
