"""Crosses a parametrization with kernels and adaptations, and labels each combination."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxfit._engine import inputs
from jaxfit.bench.entrants import Entrant, Jaxfit

Choices = Mapping[str, Any] | Iterable[str]

SEPARATOR = ", "  # Between the parts of a label, as in "centered, mams, tuned".


def labelled(option: str, choices: Choices, names: Sequence[str]) -> dict[str, Any]:
    """The values to try for one option of `sample`, by label. A name is its own label."""
    if isinstance(choices, Mapping):
        by_label = {str(label): value for label, value in choices.items()}
    else:
        several = isinstance(choices, Iterable) and not isinstance(choices, str)
        values = list(choices) if several else [choices]
        if not all(isinstance(value, str) for value in values):
            raise ValueError(f"{option}s takes names, or a dict from labels to objects.")
        by_label = {str(value): value for value in values}
    if not by_label:
        raise ValueError(f"{option}s is empty.")
    for value in by_label.values():
        if isinstance(value, str):
            inputs.choice(option, value, names)
    return by_label


def _method(options: Mapping[str, Any], default_adaptation: str) -> tuple[str | int, ...]:
    """The kernel and adaptation that `options` ask for, equal wherever the same sampler runs."""
    kernel, adaptation = options.get("kernel", "auto"), options.get("adaptation", "auto")
    if adaptation == "auto":
        adaptation = default_adaptation
    if (kernel, adaptation) == ("auto", "standard"):
        kernel = "nuts"
    return tuple(value if isinstance(value, str) else id(value) for value in (kernel, adaptation))


def cross(
    name: str, entrant: Entrant, choices: Mapping[str, Mapping[str, Any]], default_adaptation: str
) -> Iterator[tuple[str, Entrant]]:
    """`entrant` under each distinct combination of the labelled `choices`, with its label.

    A choice joins the label only if it changes what runs, so a sampler has the same label however
    it was asked for. What the entrant sets itself stays, and other libraries' samplers run once.

    Args:
        default_adaptation: What "auto" comes to, in the entrant's coordinates.
    """
    if not isinstance(entrant, Jaxfit):
        yield name, entrant
        return
    seen = set()
    for labels in itertools.product(*choices.values()):
        chosen = dict(zip(choices, labels, strict=True))
        options = {option: choices[option][label] for option, label in chosen.items()}
        if (method := _method(options | entrant.options, default_adaptation)) in seen:
            continue
        seen.add(method)
        changes = [
            label
            for option, label in chosen.items()
            if method != _method(options | {option: "auto"} | entrant.options, default_adaptation)
        ]
        variant = Jaxfit(entrant.parametrization, **options | entrant.options)
        yield SEPARATOR.join([name, *changes]), variant
