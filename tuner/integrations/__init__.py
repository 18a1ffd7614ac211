"""Connects other libraries to the trial. Each module is imported only once its library is."""
