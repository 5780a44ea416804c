"""PyMC models as posteriors. The modules here import PyMC, so only a call imports them."""

from typing import Any

from jaxfit.bridges.translation import Translated, require_extra
from jaxfit.posterior import Posterior, way_in


def from_pymc(model: Any) -> Posterior:
    """The posterior of a PyMC model, with its data as they are now, in `auto` coordinates.

    The parameters are the free variables' natural values. Each `pm.Data` can be replaced by name,
    in `with_data` and in `jaxfit.predict`.

    Raises:
        ValueError: For a discrete parameter, a minibatch, an operation with no JAX form, or an
            observation that is impossible whatever the parameters are.
    """
    require_extra("pymc")
    import pymc

    from jaxfit.bridges.pymc.graphs import Graphs, Inputs
    from jaxfit.bridges.pymc.translate import translate

    if not isinstance(model, getattr(pymc.model.core, "BaseModel", pymc.Model)):
        advice = "" if type(model).__module__.startswith("pymc") else way_in(model)
        raise ValueError(f"from_pymc takes a pymc.Model, not {type(model).__name__}.{advice}")
    graphs = Graphs(model)
    return Translated(translate(graphs, Inputs.of(model, graphs)))
