"""Where a trial finds the user's modules, and which imports are made before it is forked."""
