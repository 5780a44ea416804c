"""PyTensor's own simplifications of a graph, with no compiler involved."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pytensor
from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

# These make such things as log(sigmoid(x)) stable. Fusion and memory are left to XLA.
_INCLUDED = [
    "merge", "ShapeOpt", "useless", "canonicalize", "stabilize", "specialize",
    "jax_boolean_indexing_set_or_inc", "jax_boolean_indexing_sum",
]  # fmt: skip
_EXCLUDED = ["cxx_only", "BlasOpt", "fusion", "inplace", "scan", "numba"]


@contextlib.contextmanager
def interpreted() -> Iterator[None]:
    """Within it, PyTensor compiles no C or Numba code, which would take seconds."""
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # As of log(0) in a branch not taken.
        yield


def simplified(outputs: Sequence[Any], *, check_bounds: bool = True) -> list[Any]:
    """Copies of some graphs, on the same inputs. A failed parameter check gives -inf in them."""
    checks = (
        "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
    )
    # To ask for a rewrite that is not yet registered would make a later import of pymc.dims fail.
    lowering = ["lower_xtensor"] if "pytensor.xtensor" in sys.modules else []
    query = RewriteDatabaseQuery([*_INCLUDED, *lowering, checks], exclude=_EXCLUDED)
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    with interpreted():
        optdb.query(query).rewrite(graph)
    return list(graph.outputs)
