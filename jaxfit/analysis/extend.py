"""Adds to a fit the groups that ArviZ's predictive checks and prior sensitivity read."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.analysis.origin import posterior_of
from jaxfit.analysis.predict import predict
from jaxfit.analysis.top_level import top_level_priors
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from xarray import DataArray, Dataset, DataTree

_DRAWS = "chain", "draw"
_IMPERCEPTIBLE = 1e-9  # In a log-density.


def _group(fit: "DataTree", name: str) -> "Dataset":
    import xarray as xr

    return fit.children[name].to_dataset() if name in fit.children else xr.Dataset()


def _like(draws: "DataArray", observed: "DataArray") -> "DataArray":
    """`draws` on the axes of `observed`, or on the first of them if its rows are vectors."""
    import xarray as xr

    draws, dims = draws.transpose(*_DRAWS, ...), observed.dims[: draws.ndim - len(_DRAWS)]
    if draws.shape[len(_DRAWS) :] != observed.shape[: len(dims)]:
        return draws
    coords = {dim: draws[dim] for dim in _DRAWS} | {dim: observed[dim] for dim in dims}
    return xr.DataArray(draws.values, coords, [*_DRAWS, *dims])


def _replicates(predicted: "Dataset", observed: "Dataset") -> "Dataset":
    """The predictions of the observed variables, under their names.

    One that is observed alone may be predicted under another name, if its shape leaves no doubt.
    """
    import xarray as xr

    def fits(simulated: Any, name: Any) -> bool:
        return predicted[simulated].shape[len(_DRAWS) :] == observed[name].shape

    pairs = [(name, name) for name in observed if name in predicted and fits(name, name)]
    if not pairs:
        pairs = [(each, name) for each in predicted for name in observed if fits(each, name)]
        if len(pairs) != 1:
            shapes = {name: observed[name].shape for name in observed}
            raise ValueError(
                f"predict returns {list(predicted)}, but extend needs a simulation with the name "
                f"and the shape of an observed variable, from among {shapes}."
            )
    return xr.Dataset({name: _like(predicted[each], observed[name]) for each, name in pairs})


def _predictive_groups(fit: "DataTree", post: Posterior, seed: Any) -> dict[str, "Dataset"]:
    """ArviZ needs one name and one set of axes for a variable's data, replicates and likelihood."""
    import xarray as xr

    observed, terms = _group(fit, "observed_data"), dict(_group(fit, "log_likelihood").data_vars)
    replicates = _replicates(predict(fit, post, seed=seed), observed)
    if len(terms) == len(replicates) == 1 and terms.keys().isdisjoint(observed):
        terms = dict(zip(replicates, terms.values(), strict=True))
    aligned = {
        name: _like(x, observed[name]) if name in observed else x for name, x in terms.items()
    }
    groups = {"posterior_predictive": replicates, "log_likelihood": xr.Dataset(aligned)}
    if post.model.observed is None:  # Then the predictors are still among the observations.
        outcomes = [name for name in observed if name in replicates or name in terms]
        predictors = {name: observed[name] for name in observed if name not in outcomes}
        groups["observed_data"] = observed[outcomes]
        groups["constant_data"] = _group(fit, "constant_data").assign(predictors)
    return {name: group for name, group in groups.items() if group.data_vars}


def _untied(term: np.ndarray) -> np.ndarray:
    """ArviZ refuses importance weights that are all equal, as those of a uniform prior are."""
    ramp = np.linspace(0, _IMPERCEPTIBLE, term.size).reshape(term.shape)
    return term + ramp if np.ptp(term) < _IMPERCEPTIBLE else term


def extend(fit: "DataTree", post: Posterior | None = None, seed: Any = 0) -> "DataTree":
    """Adds `posterior_predictive` and `log_prior` to a fit, in place, and returns the fit.

    ArviZ's `plot_ppc_dist`, `loo_pit` and `psense_summary` then work on it. `log_prior` holds the
    top-level priors, without those of groups. A model without `predict` gets only that.

    If the model does not name its `observed` data, they are taken to be what it predicts. The log
    likelihood then takes that name, and the other data move to `constant_data`.

    Args:
        post: Only for a saved fit of your own model.
        seed: Of the predictions.
    """
    import xarray as xr

    post = posterior_of(fit, post)
    groups = _predictive_groups(fit, post, seed) if post.model.predict else {}
    priors = {name: (_DRAWS, _untied(x)) for name, x in top_level_priors(fit, post).items()}
    draws = _group(fit, "posterior")
    groups["log_prior"] = xr.Dataset(priors, {dim: draws[dim] for dim in _DRAWS})
    for name, group in groups.items():
        fit[name] = xr.DataTree(group)
    return fit
