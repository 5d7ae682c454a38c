"""An asyncio-native SDK for the A2A protocol."""
