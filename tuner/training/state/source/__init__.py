"""What the user's source and bytecode tell about their variables."""
