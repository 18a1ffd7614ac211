"""The sweep file: reading it, checking it, and the parameters that it gives each trial."""
