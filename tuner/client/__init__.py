"""The SDK. It speaks HTTP, and needs nothing of the service installed."""
