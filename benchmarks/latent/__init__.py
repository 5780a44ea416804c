"""Latent Gaussian models, each written centered and non-centered."""
