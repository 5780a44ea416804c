"""Which elements of a flat vector a matrix couples, and how to read it from a few products."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfit.auto.matrices import SMALL, Band, Blocks, Matrix, shifted

MOST_DENSE = 400  # Elements of a block.
_MOST_BANDS = 8  # On each side of the diagonal.
_AGREEMENT = 1e-4  # Between a product and that of the matrix that was read, for its size.

Product = Callable[[np.ndarray], np.ndarray]


class Layout(NamedTuple):
    """A vector as a batch of sequences, whose elements are coupled only within each sequence.

    Attributes:
        length: Of a sequence.
        stride: From one of its elements to the next, in the flat vector.
        bands: How far apart coupled elements may be. With `length - 1`, it is a full block.
    """

    length: int = 1
    stride: int = 1
    bands: int = 0

    @classmethod
    def blocks(cls, length: int, stride: int = 1) -> "Layout":
        return cls(length, stride, length - 1)

    @property
    def is_banded(self) -> bool:
        return 0 < self.bands < self.length - 1

    def arrange(self, flat: Any) -> Any:
        """The last axis as two: (element, sequence)."""
        lead = flat.shape[:-1]
        sequences = flat.reshape(*lead, -1, self.length, self.stride).swapaxes(-3, -2)
        return sequences.reshape(*lead, self.length, -1)

    def flatten(self, arranged: Any) -> Any:
        lead = arranged.shape[:-2]
        sequences = arranged.reshape(*lead, self.length, -1, self.stride)
        return sequences.swapaxes(-3, -2).reshape(*lead, -1)

    def probes(self, size: int, count: int | None = None) -> np.ndarray:
        """Flat vectors that each pick every `count`th element. By default they reveal a matrix."""
        count = count or min(2 * self.bands + 1, self.length)
        picked = np.arange(self.length) % count == np.arange(count)[:, None]
        return self.flatten(np.repeat(picked[..., None], size // self.length, -1).astype(float))

    def _by_offset(self, products: Any, offset: int) -> Any:
        """For each element t, its entry in the product with the probe that picks t + offset."""
        wanted = (np.arange(self.length) + offset) % len(products)
        return (products * np.eye(len(products))[:, wanted, None]).sum(0)

    def matrix(self, products: Any) -> Matrix:
        """The one that gives these products with `probes`. A single one shows a diagonal."""
        products = self.arrange(products)
        if len(products) == 1:
            return Band({0: products[0]})
        if not self.is_banded:
            return Blocks(products.swapaxes(0, 1))
        return Band({k: self._by_offset(products, k) for k in range(-self.bands, self.bands + 1)})

    def recurrence(self, products: Any) -> Band:
        """The inverse B of a matrix A, if B is a lower band, from `bands + 1` products with A.

        Row t of B A v = v is a small linear system, here solved by Cramer's rule. Before its
        start, a sequence is taken to be its probe.
        """
        products, count = self.arrange(products), self.bands + 1
        places = np.arange(self.length)[:, None]

        def entry(pick: int, lag: int) -> Any:
            """At t - lag, of the product with the probe that picks t - pick."""
            before_the_start = (places < lag) * (pick == lag)
            return shifted(self._by_offset(products, lag - pick), -lag) + before_the_start

        system = [[entry(pick, lag) for lag in range(count)] for pick in range(count)]
        inverse = 1 / _determinant(system)
        return Band({-lag: x * inverse for lag, x in enumerate(_cofactors(system))})


def _determinant(matrix: list[list[Any]]) -> Any:
    return sum(map(operator.mul, matrix[0], _cofactors(matrix))) if matrix else 1.0


def _cofactors(matrix: list[list[Any]]) -> list[Any]:
    """Those of the first row."""
    minors = ([row[:j] + row[j + 1 :] for row in matrix[1:]] for j in range(len(matrix)))
    return [(-1) ** j * _determinant(minor) for j, minor in enumerate(minors)]


def agree(a: np.ndarray, b: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.abs(a - b).max() <= _AGREEMENT * np.abs(b).max())


def reach(product: Product, size: int) -> np.ndarray:
    """How far from a few elements those are that they are coupled to.

    A NaN shows this even where an entry is now too small to see, as in a kernel of short range.
    """
    found = set()
    for place in {0, size // 2, size - 1}:
        response = product(np.where(np.arange(size) == place, np.nan, 0.0))
        found |= set(np.abs(np.flatnonzero(np.isnan(response)) - place).tolist())
    return np.array(sorted(found - {0}), int)


def _candidates(distances: np.ndarray, size: int) -> Iterator[Layout]:
    """The layouts that cover these distances, from the cheapest."""
    if not len(distances):
        yield Layout()
    stride = math.gcd(size, *distances) if len(distances) else 1
    bands, most = int(max([1, *distances // stride])), size // stride
    lengths = range(bands + 1, min(most, MOST_DENSE) + 1)
    blocks = [Layout.blocks(length, stride) for length in lengths if not most % length]
    yield from (layout for layout in blocks if layout.length <= SMALL)
    yield from (Layout(most, stride, n) for n in range(bands, min(_MOST_BANDS + 1, most // 3)))
    yield from (layout for layout in blocks if layout.length > SMALL)
    if stride > 1 and size <= MOST_DENSE:
        yield Layout.blocks(size)


def fits(layout: Layout, product: Product, size: int) -> bool:
    """Whether a matrix couples no elements that the layout keeps apart."""
    rng = np.random.default_rng(0)
    v = rng.normal(size=size)
    if layout.is_banded:
        matrix = layout.matrix(np.array([product(probe) for probe in layout.probes(size)]))
        return agree(layout.flatten(matrix @ layout.arrange(v)), product(v))
    weights = layout.flatten(np.tile(rng.normal(size=size // layout.length), (layout.length, 1)))
    return agree(product(weights * v), weights * product(v))


def find_layout(products: Sequence[Product], size: int) -> Layout | None:
    """The cheapest that holds all these symmetric matrices, if any does."""
    distances = np.unique([*itertools.chain(*(reach(product, size) for product in products))])
    candidates = _candidates(distances.astype(int), size)
    return next((x for x in candidates if all(fits(x, each, size) for each in products)), None)
