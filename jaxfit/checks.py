"""Tests a posterior's bijectors and gradients against automatic differentiation."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxfit._engine import inputs
from jaxfit._engine.config import float_limits
from jaxfit._engine.jaxpr import drop_terms
from jaxfit._engine.process import require_unforked
from jaxfit._engine.pytree import Box
from jaxfit.core.bijectors import Bijector, Compose, Constrain, Supports, Values
from jaxfit.core.supports import Elementwise, Support
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior, require_posterior

_MAX_JACOBIAN = 5000  # Moved elements. The dense Jacobian takes their number squared.

Sides = tuple[Supports, Supports]  # Of a bijector's inputs, and of its outputs.

MASKED_NAN = (
    "A mask or jnp.where hides a NaN from the value, but not from the gradient. Give masked rows, "
    "such as padding, a value inside the support."
)


def check(
    post: Posterior, other: Posterior | None = None, *, points: int = 16, seed: int = 0
) -> bool:
    """Checks log-determinants, inverses and finite gradients at random points.

    Args:
        post: The posterior to check.
        other: Another form of it, which must be the same distribution up to a constant. The
            parameters of one must be among the other's parameters and derived values.
        points: How many points to try.

    Returns:
        True.

    Raises:
        ValueError: Listing each fault that was found, with its cause.
    """
    require_unforked()
    require_posterior(post)
    rng, points = np.random.default_rng(seed), inputs.count("points", points, 2)
    posts = [post] if other is None else [post, other]
    draws = [rng.uniform(-2, 2, (points, each.dim)) for each in posts]
    faults = [fault for each, xs in zip(posts, draws, strict=True) for fault in _faults(each, xs)]
    if other is not None and not faults:
        faults += _differences(post, other, draws[0]) or _differences(other, post, draws[1])
        if not any(_reaches(a, b) for a, b in ((post, other), (other, post))):
            faults.append(
                "The two cannot be compared: neither reports all of the other's parameters. "
                "Add the missing ones with Model(derived=...)."
            )
    if faults:
        raise ValueError("\n- ".join(["The check failed.", *faults]))
    return True


def _tolerance() -> float:
    return float(float_limits().eps) ** (1 / 3) * 10


def _close(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, rtol=_tolerance(), atol=_tolerance()))


def _faults(post: Posterior, xs: np.ndarray) -> Iterator[str]:
    values, data, parts = post.target.split(xs), post.target.data, post.target.bijector.parts
    between = [post.supports]
    for part in reversed(parts):
        between.insert(0, part.domain(dict(between[0])))
    first_of_base = len(parts) - len(Compose(post.model.base).parts)
    for i, (part, sides) in enumerate(zip(parts, itertools.pairwise(between), strict=True)):
        outputs = _forward(part, values, Box(data))[0]
        if broken := [name for name, value in outputs.items() if not np.isfinite(value).all()]:
            yield f"{part!r}: forward gives values of {', '.join(broken)} that are not finite."
            return
        faults = list(_bijector_faults(part, sides, values, data, may_embed=i >= first_of_base))
        if faults and isinstance(part, Constrain):  # Each support by itself shows whose they are.
            faults = [f for n, u in values.items() for f in _support_faults(part.supports[n], n, u)]
        yield from faults
        values = outputs

    values = jax.device_get(values)
    for name, support in post.supports.items():
        if outside := _outside(support, name, values[name]):
            yield f"The bijector takes {name} outside its support{outside}"
            return
    logdensities, gradients = _value_and_grad(post.target, xs)
    for what, numbers in {"log-density": logdensities, "gradient": gradients}.items():
        bad = ~np.isfinite(numbers).reshape(len(xs), -1).all(1)
        if bad.any():
            names = ", ".join(culprits(post.target, xs[bad.argmax()]))
            trap = f" {MASKED_NAN}" * (what == "gradient")
            yield (
                f"The {what} is not finite at {bad.sum()} of {len(xs)} points. Look at the "
                f"terms in {names}, and at the declared supports.{trap}"
            )
            return


def _outside(support: Support, name: str, values: np.ndarray) -> str:
    """How some values leave a support, if they do. Rounding may take them onto a bound."""
    low, high = support.bounds
    if np.any((values < low) | (values > high)):
        return f", ({low}, {high})."
    try:
        for value in () if isinstance(support, Elementwise) else values:
            support.admit(name, value)
    except ValueError as error:
        return f": {error}"
    return ""


@jax.jit
def _forward(part: Bijector, values: Values, data: Box) -> tuple[Values, Array]:
    def one(values: Values) -> tuple[Values, Array]:
        outputs, log_det = part.forward(values, data.content)
        return outputs, jnp.sum(log_det)

    return jax.vmap(one)(values)


@jax.jit
def _inverse(part: Bijector, outputs: Values, data: Box) -> Values:
    return jax.vmap(lambda outputs: part.inverse(outputs, data.content))(outputs)


@jax.jit
def _value_and_grad(target: Target, xs: Array) -> tuple[Array, Array]:
    return jax.lax.map(target.value_and_grad, xs)


def _log_jacobians(fn: Any, points: Any) -> np.ndarray:
    """log |det| of the Jacobian of `fn`, a map between pytrees, for each row of `points`."""

    def one(row: Any) -> Array:
        flat, unravel = ravel_pytree(row)
        return jnp.linalg.slogdet(jax.jacfwd(lambda x: ravel_pytree(fn(unravel(x)))[0])(flat))[1]

    size = sum(leaf[0].size for leaf in jax.tree.leaves(points))
    if size > _MAX_JACOBIAN:
        raise ValueError(
            f"check takes at most {_MAX_JACOBIAN} dimensions, not {size}. Use part of the data."
        )
    return np.asarray(jax.lax.map(one, points))


def _free_count(supports: Supports, values: Values) -> int:
    """The number of free elements in each row of some values."""
    row = {name: x[0] for name, x in values.items()}
    return sum(x.size for x in _free_elements(supports, row).values())


def _free_elements(supports: Supports, values: Values) -> Values:
    return values | {n: s.free_elements(values[n]) for n, s in _tied(supports, values).items()}


def _tied(supports: Supports, values: Values) -> Supports:
    """The supports of those values that have more elements than coordinates."""
    return {n: s for n, s in supports.items() if n in values and s.free_size != s.size}


def _true_log_dets(part: Bijector, sides: Sides, values: Values, data: Any) -> np.ndarray:
    """Between the free elements of both sides. Tied inputs are moved by their coordinates."""
    entry = Constrain(_tied(sides[0], values))

    def free_outputs(start: Values) -> Values:
        tied = entry.forward({name: start[name] for name in entry.supports}, data)[0]
        return _free_elements(sides[1], part.forward(start | tied, data)[0])

    if not entry.supports:
        return _log_jacobians(free_outputs, values)
    free = _inverse(entry, {name: values[name] for name in entry.supports}, Box(data))
    return _log_jacobians(free_outputs, values | free) - _forward(entry, free, Box(data))[1]


def _log_det_faults(part: Bijector, claimed: np.ndarray, true: np.ndarray) -> Iterator[str]:
    if not np.isfinite(true).all():
        yield f"{part!r}: forward is not invertible, since its Jacobian is singular."
    elif not _close(claimed, true):
        i = np.abs(claimed - true).argmax()
        if _close(claimed, 0):
            cause = "is missing"
        elif _close(claimed, -true):
            cause = "has its sign flipped: forward must return that of its own Jacobian"
        elif _close(np.ptp(claimed - true), 0):
            cause = "is off by a constant"
        else:
            cause = "is wrong"
        yield (
            f"{part!r}: the log-determinant {cause}. It is {claimed[i]:.6g} where the Jacobian's "
            f"is {true[i]:.6g}."
        )


def _bijector_faults(
    part: Bijector, sides: Sides, values: Values, data: Any, may_embed: bool = False
) -> Iterator[str]:
    """With `may_embed`, it may have more outputs than inputs, and then has no determinant."""
    outputs, claimed = _forward(part, values, Box(data))
    given, made = _free_count(sides[0], values), _free_count(sides[1], outputs)
    if made == given:
        true = _true_log_dets(part, sides, values, data)
        yield from _log_det_faults(part, np.asarray(claimed), true)
    elif made < given or not may_embed:
        yield f"{part!r}: forward is not invertible, since it maps {given} numbers to {made}."
    back = _inverse(part, outputs, Box(data))
    if wrong := [
        name for name in values if name not in back or not _close(back[name], values[name])
    ]:
        yield f"{part!r}: inverse does not undo forward. The round trip changes {', '.join(wrong)}."


def _support_faults(support: Support, name: str, u: Array) -> Iterator[str]:
    alone = Constrain({name: support})
    free = jax.eval_shape(support.free_elements, np.zeros(support.shape))
    if free.size != support.free_size:
        yield (
            f"{alone!r}: free_elements must give one element for each of the "
            f"{support.free_size} coordinates, but gives {free.size}."
        )
    elif support.free_size:
        sides = alone.domain(alone.supports), alone.supports
        yield from _bijector_faults(alone, sides, {name: u}, None)


def _reaches(source: Posterior, goal: Posterior) -> bool:
    reported = jax.eval_shape(source.constrain, np.zeros(source.dim))
    return source.dim == goal.dim and all(
        name in reported and reported[name].shape == support.shape
        for name, support in goal.supports.items()
    )


def _differences(source: Posterior, goal: Posterior, xs: np.ndarray) -> list[str]:
    """Carries points from one posterior's coordinates to the other's, and compares densities."""
    if not _reaches(source, goal):
        return []

    def carry(x: Array) -> Array:
        return goal.unconstrain(source.constrain(x))

    there = jax.lax.map(lambda x: goal.logdensity(carry(x)), xs) + _log_jacobians(carry, xs)
    here = jax.lax.map(source.logdensity, xs)
    gap = np.asarray(here - there)
    if not np.isfinite(gap).all():
        return ["The two posteriors differ: one has support where the other has none."]
    rounding = 100 * float(float_limits().eps) * np.abs(here).max()
    if np.ptp(gap) > _tolerance() + rounding:
        return [
            f"The two posteriors differ: the gap between their log-densities varies by "
            f"{np.ptp(gap):.3g}, where it should be constant. Look for another prior, other data, "
            "or a change of variables without its Jacobian."
        ]
    return []


def impossible_rows(target: Target, x: np.ndarray) -> str:
    """A sentence for each observed variable that has no finite likelihood in only some rows."""
    sentences = []
    for name, terms in target.terms(target.params(jnp.asarray(x))).items():
        bad = ~np.isfinite(terms).reshape(len(terms), -1).all(1)
        if 0 < bad.sum() < len(bad):
            others = f", and in {bad.sum() - 1} more" * int(bad.sum() > 1)
            sentences.append(
                f"The likelihood of {name!r} is not finite in row {bad.argmax()} (counting from 0)"
                f"{others}: a value there may be missing or impossible. "
            )
    return "".join(sentences)


def culprits(target: Target, x: np.ndarray) -> list[str]:
    """The parameters that seem to make the log-density or its gradient not finite at `x`."""

    def joint(params: Values) -> Array:
        return target.pointwise(params).sum() + target.model.log_prior(params, target.data)

    def bad(values: dict[str, Any]) -> list[str]:
        return [name for name, value in values.items() if not np.isfinite(value).all()]

    params = target.params(jnp.asarray(x))
    if names := bad(params) or bad(jax.grad(joint)(params)):
        return names
    cured = [name for name in params if jnp.isfinite(drop_terms(joint, params, [name]))]
    return cured or list(params)
