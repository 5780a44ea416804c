"""A model's diagram, read from its functions."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxfit._engine.jaxpr import dependencies
from jaxfit.auto.groups import find_groups
from jaxfit.core.bijectors import Values
from jaxfit.plots._common import panels, plain
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def diagram(post: Posterior) -> "Figure":
    """Which parameters each group and the observations depend on, with their priors if known."""
    target = post.with_parametrization("centered").target
    zeros = target.split(np.zeros(target.dim))
    parents = dict.fromkeys(zeros, ()) | {g.name: g.parents for g in find_groups(target)}
    # A stretch of a vector is no parameter of the model, and has its size in its name.
    labels = {name: name for name in zeros}
    labels |= {name: f"{name}[{s.size}]" for name, s in post.supports.items() if s.shape}

    def terms(values: Values) -> Values:
        return target.terms(target.bijector.forward(values, target.data)[0])

    def inputs_of(name: str) -> tuple[str, ...]:
        return tuple(sorted(dependencies(lambda values: terms(values)[name], zeros)))

    observed = jax.eval_shape(terms, zeros)
    for name, term in observed.items():  # No parameter's name has a slash.
        described = post.model.observed if len(observed) == 1 else None
        label = ", ".join(described or ["data" if name == "obs" else name])
        parents[f"/{name}"] = inputs_of(name)
        labels[f"/{name}"] = f"{label}[{term.size}]"
    priors = post.data.get("priors") if isinstance(post.data, dict) else None
    for name, prior in priors.items() if isinstance(priors, dict) else ():
        if name in labels and hasattr(prior, "family") and prior.args.ndim == 1:
            labels[name] += f"\n{prior.family}({', '.join(f'{a:.3g}' for a in prior.args)})"

    def height(name: str) -> int:
        return max((1 + height(child) for child in parents if name in parents[child]), default=0)

    rows = [[n for n in parents if height(n) == h] for h in range(max(map(height, parents)) + 1)]
    width = max(map(len, rows))
    figure, (axes,) = panels(1, size=(max(4, 1.9 * width), 0.4 + 1.1 * len(rows)))
    boxes = {}
    for level, names in enumerate(rows):
        for i, name in enumerate(names):
            box = {"boxstyle": "round,pad=0.5", "facecolor": "0.85" if "/" in name else "white"}
            place = i - (len(names) - 1) / 2, level
            boxes[name] = axes.text(*place, plain(labels[name]), ha="center", va="center", bbox=box)
    for child, above in parents.items():
        for start, end in ((boxes[parent], boxes[child]) for parent in above):
            ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": "0.3", **ends}
            axes.annotate("", end.get_position(), start.get_position(), arrowprops=arrow, zorder=4)
    axes.set(
        xlim=(-width / 2, width / 2), ylim=(-0.4, len(rows) - 0.6), title=plain(post.model.name)
    )
    axes.set_axis_off()
    return figure
