"""The mathematics of a model and its coordinates, with no knowledge of samplers."""
