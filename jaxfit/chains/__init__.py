"""Chains as a value, the compiled loop that advances them, and where that loop runs."""
