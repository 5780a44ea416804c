"""Compiling, batching, caching and threads, with no knowledge of models or samplers."""
