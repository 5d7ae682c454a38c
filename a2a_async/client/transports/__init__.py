"""How the client exchanges requests and events with an agent."""
