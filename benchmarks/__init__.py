"""Benchmarks. Run each as a module from the repository root, on an otherwise idle machine."""
