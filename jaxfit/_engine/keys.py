"""SplitMix64 (Steele, Lea and Flood 2014) as a JAX key type, for use inside the NUTS loop.

NUTS derives about ten keys a transition. With Threefry that is a quarter of a small model's run
time and 40% of its compile time.
"""

import math
import numbers
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.special import horner

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]  # Exact up to a right angle.


def _stream(key: Array, index: Array) -> Array:
    """The outputs at `index` of the generator whose state is `key`."""
    high, low = key.astype(jnp.uint64)
    z = (high << 32 | low) + _GOLDEN * (index.astype(jnp.uint64) + 1)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


def _words(z: Array) -> Array:
    return jnp.stack([z >> 32, z], axis=-1).astype(jnp.uint32)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    return _stream(key, jnp.arange(math.prod(shape)).reshape(shape)).astype(f"uint{width}")


_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _words(seed.astype(jnp.uint64)),
    split=lambda key, shape: _words(_bits(key, 64, shape)),
    random_bits=_bits,
    fold_in=lambda key, index: _words(_stream(key, jnp.asarray(index))),
    name="splitmix64",
)


def key(words: Array) -> Array:
    """The key made of two 32-bit words. SplitMix64 needs JAX's 64-bit mode."""
    if not jax.config.jax_enable_x64:
        return threefry_key(words)
    return jax.random.wrap_key_data(words, impl=_SPLITMIX)


def threefry_key(words: Array) -> Array:
    """JAX's own kind of key, which every function in `jax.random` takes."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def normal(key: Array, size: int) -> Array:
    """Standard normals by Box and Muller's method, which costs less than JAX's own."""
    u, v = jax.random.uniform(key, (2, size))
    angle = jnp.pi * (v - 0.5)
    return jnp.sqrt(-2 * jnp.log(1 - u)) * angle * horner(_SINE, angle**2)


def entropy(seed: Any) -> int | list[int]:
    """An integer or a JAX key, as a seed for the host's starting points and chain keys."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    if isinstance(seed, numbers.Integral):
        return int(seed) % 2**64
    words = np.asarray(seed)
    if words.dtype.kind not in "iu" or words.ndim > 1:
        raise ValueError(f"seed must be an integer or one JAX key, not {seed!r}.")
    return words.astype(np.uint64).tolist()
