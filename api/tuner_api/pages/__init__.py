"""The status page, rendered on the server. Its buttons and forms call the REST routes."""
