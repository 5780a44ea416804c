"""The posterior that each function in `jaxfit.models` returns."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxfit._engine import inputs
from jaxfit.core.model import Model
from jaxfit.posterior import Parametrization, Posterior

# With less noise than this share of the spread, coordinates are measured from a plain estimate.
PRECISE = 1e-4


class Following(Posterior):
    """A posterior whose default priors follow its data, also through `with_data`.

    Args:
        remake: Takes `with_data`'s arguments, `priors` and a `parametrization`.
        keys: The arguments that `with_data` may take.
        priors: Those that the user gave.
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        parametrization: Parametrization,
        *,
        coords: Mapping[str, Any] | None = None,
        remake: Callable[..., Posterior],
        keys: Sequence[str],
        priors: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(model, data, parametrization, coords=coords)
        self._remake, self._keys, self._priors = remake, keys, copy.deepcopy(priors)

    def _with_data(self, data: dict[str, Any]) -> Posterior:
        """What the same call would have returned for this data."""
        for name in data:
            inputs.choice("data key", name, self._keys)
        return self._remake(**data, priors=self._priors, parametrization=self._requested)


def pinned(post: Posterior, parametrization: Parametrization) -> Posterior:
    """`post`, with priors that stay as they are whatever data it is given."""
    return Posterior(post.model, post.target.data, parametrization, coords=post.coords)
