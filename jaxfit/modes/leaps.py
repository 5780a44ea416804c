"""Leaps along single coordinates that have several modes, a spike, a slab or a neck.

No one step size suits such a coordinate, so the kernel leaves it alone. It moves by a table of its
marginal density instead, and carries the others with it along their ridge. Metropolis-Hastings
corrects each leap, so a poor table costs speed, never correctness.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit.kernels.base import Density, Info, State, select
from jaxfit.kernels.metric import Whitened
from jaxfit.modes.ridge import Ridge

_CELLS = 512
_FLAT_SHARE, _FLATTENING = 0.1, 1 / 3  # Some proposals come from this power of the cells' masses.
_LEAST_CHANCE = 1e-9
_STRIDE = 32  # Of a near leap, in cells.
_CARRYING = 0.5  # The chance that it carries the other coordinates.
_MOST_MODES = 4096  # That get a label of their own.


class Leaps(NamedTuple):
    """A table for each leaping coordinate. A place in one is a cell's index plus a fraction.

    Attributes:
        coordinates: Those that leap or are carried, as indices into a position.
        axes: Which of them each table is along.
        nodes: The cells' edges, as (table, node).
        origin, units: Where the chains were in each of `coordinates`, and its width there.
        shifts, log_widths: The ridge's, relative to those, as (table, node, coordinate).
        chances, cumulative: That a cell is proposed, and that it or an earlier one is.
        mode: What each cell adds to the label of a draw's mode.
    """

    coordinates: Any
    origin: Any
    units: Any
    axes: Any
    nodes: Any
    shifts: Any
    log_widths: Any
    chances: Any
    cumulative: Any
    mode: Any

    @classmethod
    def build(cls, ridges: Sequence[Ridge], coordinates: np.ndarray, origin: np.ndarray) -> Self:
        tables, count = [], 1
        units = ridges[0].widths[ridges[0].nearest(origin[ridges[0].axis])]
        for ridge in ridges:
            ridge = ridge.at(np.linspace(0, len(ridge.t) - 1, _CELLS + 1))
            home = ridge.nearest(origin[ridge.axis])
            chances = _chances(ridge)
            mode = ridge.modes()[:-1]
            mode *= count * (count * (mode[-1] + 1) <= _MOST_MODES)
            count += mode[-1]
            shifts, widths = ridge.points - origin, ridge.widths / ridge.widths[home]
            tables.append(
                (ridge.axis, ridge.t, shifts, np.log(widths), chances, chances.cumsum(), mode)
            )
        return cls(coordinates, origin, units, *map(np.array, zip(*tables, strict=True)))

    @property
    def leaping(self) -> Any:
        """Their indices in a position."""
        return self.coordinates[self.axes]

    def _place(self, table: Any, t: Any) -> tuple[Any, Any]:
        """The cell that `t` lies in, and how far into it."""
        cell = (t[..., None] >= self.nodes[table, 1:-1]).sum(-1)
        low, high = self.nodes[table, cell], self.nodes[table, cell + 1]
        return cell, (t - low) / (high - low)

    def _frame(self, table: Any, cell: Any, fraction: Any) -> tuple[Any, Any]:
        """The shifts and the log widths at a place."""
        weight = fraction[..., None].clip(0, 1)
        shift, log_width = (
            (1 - weight) * field[table, cell] + weight * field[table, cell + 1]
            for field in (self.shifts, self.log_widths)
        )
        return shift, log_width

    def frame(self, x: Any, xp: Any = np) -> tuple[Any, Any]:
        """The centres and the widths at positions `x`, each from the table that changes it most."""
        tables = xp.arange(len(self.axes))
        shifts, log_widths = self._frame(tables, *self._place(tables, x[..., self.leaping]))
        change = abs(shifts) / xp.broadcast_to(self.units, shifts.shape) + abs(log_widths)
        chosen = change.argmax(-2, keepdims=True) == tables[:, None]
        return self.origin + (chosen * shifts).sum(-2), xp.exp((chosen * log_widths).sum(-2))

    def _leap(self, key: Array, table: Array, far: Array, state: State, density: Density) -> State:
        """Proposes a place by the table's chances if `far`, and else one near the present place."""
        u = jax.random.uniform(key, (4,))
        axis, v = self.axes[table], state.position[self.coordinates]
        cell, fraction = self._place(table, v[axis])
        drawn = (u[0] > self.cumulative[table, :-1]).sum() + u[1]
        place = jnp.where(far, drawn, cell + fraction + _STRIDE * (u[0] - u[1]))
        new_cell = jnp.clip(place.astype(int), 0, _CELLS - 1)
        new_fraction = place - new_cell

        shift, log_width = self._frame(table, cell, fraction)
        new_shift, new_log_width = self._frame(table, new_cell, new_fraction)
        # Some near leaps carry nothing, for the mass that lies off the ridge.
        carried = jnp.full(len(v), far | (u[3] < _CARRYING)).at[self.axes].set(False)
        log_stretch = carried * (new_log_width - log_width)
        moved = self.origin + new_shift + jnp.exp(log_stretch) * (v - self.origin - shift)
        low, high = self.nodes[table, new_cell], self.nodes[table, new_cell + 1]
        moved = jnp.where(carried, moved, v).at[axis].set(low + new_fraction * (high - low))

        x = state.position.at[self.coordinates].set(moved)
        proposal = state.at(x, *density.value_and_grad(x))
        sizes = (high - low) / (self.nodes[table, cell + 1] - self.nodes[table, cell])
        odds = jnp.where(far, self.chances[table, cell] / self.chances[table, new_cell], 1)
        log_ratio = proposal.logdensity - state.logdensity + log_stretch.sum()
        inside = (place >= 0) & (place < _CELLS) & jnp.isfinite(proposal.gradient.sum())
        return select(inside & (log_ratio + jnp.log(sizes * odds / u[2]) > 0), proposal, state)

    def _hold(
        self, local: Whitened, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        """A `local` transition of the other coordinates, shifted and stretched to where they were.

        In place of each leaping coordinate, the kernel moves a fresh normal variable.
        """
        key, spare_key = jax.random.split(key)
        mean, scale, x = local.metric.mean, local.metric.scale, state.position
        centre, width = self.frame(x, jnp)
        centre = jnp.zeros_like(x).at[self.coordinates].set(centre)
        width = jnp.ones_like(x).at[self.coordinates].set(width)
        held = jnp.zeros(len(x), bool).at[self.leaping].set(True)
        spare = jnp.zeros_like(x).at[self.leaping].set(keys.normal(spare_key, len(self.axes)))
        start = jnp.where(held, mean + scale * spare, (x - centre) / width)

        def position(y: Array) -> Array:
            return jnp.where(held, x, x + width * (y - start))

        def energy(y: Array) -> Array:
            return jnp.sum(held * ((y - mean) / scale) ** 2) / 2

        def as_seen(y: Array, logdensity: Array, gradient: Array) -> tuple[Array, Array]:
            return logdensity - energy(y), jnp.where(held, (mean - y) / scale**2, width * gradient)

        seen = Density(lambda y: as_seen(y, *density.value_and_grad(position(y))))
        state = state.at(start, *as_seen(start, state.logdensity, state.gradient))
        end, info = local.step(key, state, seen, step_size)
        y = end.position
        return end.at(position(y), end.logdensity + energy(y), end.gradient / width), info

    def step(
        self, local: Whitened, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info, Array]:
        """Two leaps by each table, and a `local` transition. Also returns the chain's mode."""
        key, leap_key = jax.random.split(key)
        tables = jnp.arange(len(self.axes))

        def leap(i: Array, state: State) -> State:
            key = jax.random.fold_in(leap_key, i)
            return self._leap(key, i // 2, i % 2 == 0, state, density)

        state = jax.lax.fori_loop(0, 2 * len(tables), leap, state)
        state, info = self._hold(local, key, state, density, step_size)
        cells, _ = self._place(tables, state.position[self.leaping])
        info = info._replace(n_steps=info.n_steps + 2 * len(tables))
        return state, info, self.mode[tables, cells].sum()


def _chances(ridge: Ridge) -> np.ndarray:
    """Mostly each cell's mass. The rest goes to the tails, which the table may underrate."""
    density = np.exp(ridge.logdensity - ridge.logdensity.max())
    mass = (density[:-1] + density[1:]) * np.diff(ridge.t)
    flat = mass**_FLATTENING
    chances = (1 - _FLAT_SHARE) * mass / mass.sum() + _FLAT_SHARE * flat / flat.sum()
    return (chances + _LEAST_CHANCE) / (1 + _CELLS * _LEAST_CHANCE)
