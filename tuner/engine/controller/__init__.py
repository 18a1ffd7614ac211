"""The coordinator, which runs every trial's workers and records in SQL what they do."""
