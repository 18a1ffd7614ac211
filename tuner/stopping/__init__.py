"""Early stopping, as rules that have no I/O: which trials go on, wait or are pruned."""
