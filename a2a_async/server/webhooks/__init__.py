"""Push notifications: their configuration, delivery and SSRF protection."""
