"""A trial's tracked state: what it holds, and how it is saved and restored."""
