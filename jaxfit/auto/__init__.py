"""Coordinates that are found in a model's own functions and fitted to its posterior."""
