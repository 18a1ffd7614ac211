"""SQL, the only truth. The API writes what users want (`requests`), the engine what happened (`ledger`)."""
