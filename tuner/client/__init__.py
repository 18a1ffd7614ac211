"""The Python SDK. It talks to a service over HTTP, and works without the `server` extra."""
