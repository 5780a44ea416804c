"""A model: plain JAX functions on named, natural parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine.pytree import Static
from jaxfit.core.bijectors import Bijector, Compose, Supports, Values
from jaxfit.core.supports import Support

if TYPE_CHECKING:
    from jaxfit.auto.build import Auto

# The data key of arrays that another library's model holds under no name. No fit records them.
UNNAMED = "unnamed constants"


def require_name(name: Any, what: str) -> None:
    if not isinstance(name, str) or name in {"", "chain", "draw"} or "/" in name:
        raise ValueError(
            f"{name!r} cannot name {what}: results need a string with no slash, other than "
            "'chain' and 'draw'."
        )


@dataclass(frozen=True, eq=False)
class Model(Static):
    """A log prior and a pointwise log likelihood, which know nothing of coordinates.

    Args:
        params: Each parameter's support, or a function from the data to those.
        log_prior: `(params, data) -> scalar`.
        log_likelihood: `(params, data) -> array`, one term for each observation, or a dict of such
            arrays by observed variable. A target without data needs none.
        total: `(params, data, weights) -> scalar`, the weighted sum of the log likelihood by a
            cheaper route, such as sufficient statistics. Only `sample` uses it, and does the work
            that involves no parameter once for many gradients.
        derived: `(params, data) -> dict` of further values to report.
        predict: `(params, data, key, **new) -> dict` of simulated values, for `jaxfit.predict`.
        guess: `(key, data) -> params`, a random point that may lie near a mode. With it, `sample`
            searches for the modes and jumps between them.
        validate: Checks the data, and returns it in the form that the other functions take.
        base: A bijector that every parametrization ends in, as for a bound that follows another
            parameter. It may reach only a part of the supports.
        parametrizations: Bijectors that a `Posterior` may ask for by name.
        observed: The data keys that the likelihood describes. The default is those that name
            its entries, or else all of them.
        dims: Axis names of parameters, derived values and data, for the result.
        name: A label for results.

    Example:
        model = Model(
            params={"mu": Real(), "sigma": Positive()},
            log_prior=lambda p, data: norm.logpdf(p["mu"], 0, 5) + expon.logpdf(p["sigma"]),
            log_likelihood=lambda p, data: norm.logpdf(data["y"], p["mu"], p["sigma"]),
        )
    """

    params: Mapping[str, Support] | Callable[[Any], Mapping[str, Support]]
    log_prior: Callable[[Values, Any], ArrayLike]
    log_likelihood: Callable[[Values, Any], ArrayLike | Values] | None = None
    _: KW_ONLY
    total: Callable[[Values, Any, Array], ArrayLike] | None = None
    derived: Callable[[Values, Any], Values] | None = None
    predict: Callable[..., Values] | None = None
    guess: Callable[[Array, Any], Values] | None = None
    validate: Callable[[Any], Any] | None = None
    base: Bijector = field(default_factory=Compose)
    parametrizations: Mapping[str, "Bijector | Auto"] = field(default_factory=dict)
    observed: Sequence[str] | None = None
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    name: str = "model"

    def __post_init__(self) -> None:
        if not callable(self.params):
            self.supports(None)

    def supports(self, data: Any) -> Supports:
        """Each parameter's support, for this data."""
        supports = dict(self.params(data) if callable(self.params) else self.params)
        if not supports:
            raise ValueError("A model needs at least one parameter.")
        for name, support in supports.items():
            require_name(name, "a parameter")
            if not isinstance(support, Support):
                raise ValueError(
                    f"Parameter {name!r} needs a support such as Real() or Positive(), "
                    f"not {support!r}."
                )
        return supports
