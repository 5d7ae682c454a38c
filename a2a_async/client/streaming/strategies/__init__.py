"""The algorithms that read a task's stream and resume it, one for each kind of server."""
