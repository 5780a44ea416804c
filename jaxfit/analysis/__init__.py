"""What is computed from a fit, with its posterior where that is needed."""
