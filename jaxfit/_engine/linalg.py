"""Symmetric-matrix arithmetic for warm-up, in NumPy."""

import numpy as np


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """A power of a positive definite matrix. It is NaN for one that is not finite."""
    if not np.isfinite(matrix).all():
        return np.full_like(matrix, np.nan)
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent) @ vectors.T


def fisher_covariance(draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The covariance of the normal that is nearest in Fisher divergence to centred draws.

    It is the geometric mean of the draws' covariance and the inverse of their gradients'.
    """
    spread, curvature = (v.T @ v + 1e-5 * np.eye(v.shape[1]) for v in (draws, scores))
    root, inverse_root = power(curvature, 0.5), power(curvature, -0.5)
    return inverse_root @ power(root @ spread @ root, 0.5) @ inverse_root
