"""The status page, rendered on the server. What it changes, it changes through the REST routes."""
