"""A model's diagram, read from its functions."""

from typing import TYPE_CHECKING

import jax

from jaxfit._engine.jaxpr import dependencies
from jaxfit.auto.search import find_groups
from jaxfit.plots._common import panels, plain
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def diagram(post: Posterior) -> "Figure":
    """Which parameters each group and the observations depend on, with their priors if known."""
    target = post.with_parametrization("centered").target
    params = jax.device_get(target.params(jax.numpy.zeros(target.dim)))
    parents = dict.fromkeys(target.slices, ()) | {g.name: g.parents for g in find_groups(target)}
    labels = {name: name + (f"[{x.size}]" if x.shape else "") for name, x in params.items()}
    if post.model.log_likelihood is not None:
        parents["/"] = tuple(dependencies(target.pointwise, params))
        observed = ", ".join(post.model.observed or ["data"])
        labels["/"] = f"{observed}[{target.pointwise(params).size}]"
    priors = post.data.get("priors") if isinstance(post.data, dict) else None
    for name, prior in priors.items() if isinstance(priors, dict) else ():
        if hasattr(prior, "family") and prior.args.ndim == 1:
            labels[name] += f"\n{prior.family}({', '.join(f'{a:.3g}' for a in prior.args)})"

    def height(name: str) -> int:
        return max((1 + height(child) for child in parents if name in parents[child]), default=0)

    rows = [[n for n in parents if height(n) == h] for h in range(max(map(height, parents)) + 1)]
    width = max(map(len, rows))
    figure, (axes,) = panels(1, size=(max(4, 1.9 * width), 0.4 + 1.1 * len(rows)))
    boxes = {}
    for level, names in enumerate(rows):
        for i, name in enumerate(names):
            box = {"boxstyle": "round,pad=0.5", "facecolor": "0.85" if name == "/" else "white"}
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
