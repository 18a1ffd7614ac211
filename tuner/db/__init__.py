"""All lasting state. The API writes users' requests (`requests`), and the engine what happens (`writes`)."""
