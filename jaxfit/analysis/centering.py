"""What warm-up learned about each group, as a table."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from jaxfit.auto.layer import Learned
from jaxfit.posterior import Posterior
from jaxfit.results.read import group, locate
from jaxfit.results.write import group_axes

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree


def centering(source: "Posterior | DataTree") -> "pd.DataFrame":
    """How centered each element of each group is, in a fit or in a posterior from `adapt`.

    Returns:
        A row for each element, with its `parameter`, its label as `group`, and:
        `centering`: from 0 (non-centered) to 1 (centered). Under "auto" it is the data's share of
            the element's precision, at the median. Under "partial" it is the learned weight.
        `data_precision`: how much the data say about the element, as an inverse variance on the
            unconstrained scale. "partial" does not measure it.
    """
    import pandas as pd

    groups = {}
    if isinstance(source, Posterior):
        for name, learned in (source.learned or {}).items():
            groups[name] = learned, [*group_axes(source, name, learned.centering.shape).values()]
    elif "centering" in source.children:
        for key, array in source["centering"].data_vars.items():
            learned = Learned(*(source[field].dataset[key].to_numpy() for field in Learned._fields))
            groups[str(key)] = learned, [array[dim].values for dim in array.dims]
    if not groups:
        raise ValueError(
            'No centering was learned. That takes a model with groups, in "auto" or "partial" '
            "coordinates, and the result of jaxfit.adapt or jaxfit.sample."
        )
    known = source.supports if isinstance(source, Posterior) else group(source, "posterior")
    for name, (_, labels) in groups.items():
        if not labels and (stretch := locate(name, known)[1]):
            labels.append(np.array([stretch.start]))  # Of one element of a vector.
    rows = [
        (name, label[0] if len(label) == 1 else label, *values)
        for name, (learned, labels) in groups.items()
        for label, *values in zip(
            itertools.product(*labels), *(v.flat for v in learned), strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["parameter", "group", *Learned._fields])
