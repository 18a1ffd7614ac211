"""Who may use the service: tokens and signed-out cookies."""
