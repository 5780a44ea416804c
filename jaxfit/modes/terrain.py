"""Traces the ridges of a log-density along some of its coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfit.modes.peaks import Evaluate
from jaxfit.modes.ridge import NOWHERE, Ridge, interpolate

_NUMBERS = 2**20  # The most that one evaluation holds.
_CLIMBING_STEPS, _LEAST_GAIN = 3, 0.01
_LEAST_CHANGE, _MOST_CHANGE = 1e-8, 10  # Of a step's length, as a factor.
_OTHER_BRANCH = 2.0  # What a node must gain to take a neighbour's place on the ridge.
_SPREAD = 32  # The most nodes over which that goes on.
_KNOTS = 25
NUDGE = 0.02  # In widths: the step that measures a knot's curvature.
_ELSEWHERE = 36  # A squared distance from the summit, in standard deviations.
_HOMEWARD = 0.2  # The share of its depth that a bump's slope may make up on the way there.
_CLIMBS, HOPELESS = 4, 20.0  # The most climbs to another peak, and how much lower it may be.


class Points(NamedTuple):
    x: np.ndarray
    height: np.ndarray
    slope: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(*(field[rows] for field in self))

    def update(self, where: tuple[np.ndarray, ...], new: "Points", better: np.ndarray) -> None:
        """Overwrites those of the points at `where` that are `better`."""
        for field, values in zip(self, new, strict=True):
            field[tuple(index[better] for index in where)] = values[better]


@dataclass(frozen=True)
class Terrain:
    """A log-density as a function of a few of its coordinates. The others stay as in `draw`.

    Attributes:
        covariance, widths: About those of these coordinates, where the chains are. A width is a
            standard deviation given the other coordinates.
        reach: How far each of them may be taken from there, and how far one climb may move it.
        following: If not, every ridge is a straight line along its axis.
    """

    evaluate: Evaluate
    draw: np.ndarray
    coordinates: np.ndarray
    covariance: np.ndarray
    widths: np.ndarray
    reach: np.ndarray
    following: bool = True

    def whole(self, x: np.ndarray) -> np.ndarray:
        positions = np.tile(self.draw, (len(x), 1))
        positions[:, self.coordinates] = x
        return positions

    def __call__(self, x: np.ndarray) -> Points:
        rows, size = x.reshape(-1, x.shape[-1]), max(1, _NUMBERS // len(self.draw))
        height, slope = np.empty(len(rows)), np.empty_like(rows)
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            height[part], gradients = self.evaluate(self.whole(rows[part]))
            slope[part] = gradients[:, self.coordinates]
        outside = ~(np.abs(height + 0 * slope.sum(1)) < -NOWHERE)
        height[outside], slope[outside] = NOWHERE, 0
        return Points(x, height.reshape(x.shape[:-1]), slope.reshape(x.shape))

    def holding(self, axes: Iterable[int]) -> Self:
        """The terrain in which these coordinates follow no ridge."""
        held = self
        for axis in axes:
            held = replace(held, covariance=held.given(np.array([axis]))[0])
        return held

    def given(self, axes: np.ndarray) -> np.ndarray:
        """The covariance given each of these coordinates in turn."""
        if not self.following:
            return np.zeros((len(axes), *self.covariance.shape))
        columns, ridges = self.covariance[axes], np.arange(len(axes))
        slopes = columns / columns[ridges, axes, None]
        given = self.covariance - slopes[:, :, None] * columns[:, None]
        given[ridges, axes] = given[ridges, :, axes] = 0
        return given

    def climb(self, x: np.ndarray, covariance: np.ndarray) -> Points:
        """Steps along `covariance @ gradient`, with lengths from the secant method."""
        points, length = self(x.copy()), np.ones(x.shape[:-1])
        for _ in range(_CLIMBING_STEPS):
            direction = (points.slope[..., None, :] @ covariance)[..., 0, :]
            rise = np.einsum("...n,...n", points.slope, direction)
            moving = np.nonzero(length * rise > 2 * _LEAST_GAIN)
            if not moving[0].size:
                break
            start, step = points.x[moving], direction[moving]
            room = (self.reach / np.abs(step)).min(1)
            length[moving] = np.fmin(length[moving], room / _CLIMBING_STEPS)
            new = self(start + length[moving][:, None] * step)
            bend = 1 - np.einsum("pn,pn->p", new.slope, step) / rise[moving]
            higher = new.height > points.height[moving]
            most = np.where(higher, _MOST_CHANGE, 0.5)
            length[moving] *= np.clip(1 / np.maximum(bend, 0), _LEAST_CHANGE, most)
            points.update(moving, new, higher)
        return points

    def _follow(self, axes: np.ndarray, x: np.ndarray, ways: tuple[int, ...]) -> Points:
        """Climbs onto the ridges, from points with axes (ridge, node, coordinate).

        A mode that lies aside shows only from far out, where its tail is the higher one. So a
        node also tries its neighbour's place, on the side that each of `ways` says: 1 is further
        from the middle.
        """
        points, nodes = self.climb(x, self.given(axes)[:, None]), np.arange(x.shape[1])
        outward = np.where(nodes < nodes.mean(), -1, 1)
        for way in ways:
            neighbours = (nodes + way * outward).clip(0, nodes[-1])
            fresh = np.ones(x.shape[:2], bool)
            for _ in range(_SPREAD):
                ridge, node = trying = np.nonzero(fresh[:, neighbours])
                if not len(ridge):
                    break
                trial = points.x[ridge, neighbours[node]]
                trial[np.arange(len(trial)), axes[ridge]] = x[ridge, node, axes[ridge]]
                better = (new := self(trial)).height > points.height[trying] + _OTHER_BRANCH
                points.update(trying, new, better)
                fresh[:] = False
                fresh[trying] = better
        return points

    def _widened(self, axes: np.ndarray, knots: Points) -> np.ndarray:
        """Rough widths at each knot, and none below the middle knot's: they must hide no mass."""
        nudge = NUDGE * self.given(axes)[:, None] @ (1 / self.widths)
        bend = np.abs(knots.slope - self(knots.x + nudge).slope)
        factor = np.sqrt(bend[:, _KNOTS // 2, None] / bend)
        return self.widths * np.where(np.isfinite(factor) & (nudge != 0), factor, 1).clip(1)

    def measured(self, ridge: Ridge) -> Ridge:
        """With the log-density at its points, and the room that its widths give."""
        return ridge._replace(logdensity=self._log_masses(ridge.points, ridge.widths))

    def _log_masses(self, x: np.ndarray, widths: np.ndarray) -> np.ndarray:
        return self(x).height + np.log(widths / self.widths).sum(-1)

    def _paths(self, x: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bends straight lines of points through a few climbed knots. Also returns the widths."""
        ridges = np.arange(len(axes))
        at = np.linspace(0, x.shape[1] - 1, _KNOTS).round().astype(int)
        nodes, knots = x[ridges, :, axes], self._follow(axes, x[:, at], ways=(1,))
        between: list[Any] = [np.interp(t, t[at], np.arange(_KNOTS)) for t in nodes]
        x, widths = (
            np.stack([interpolate(*pair) for pair in zip(field, between, strict=True)])
            for field in (knots.x, self._widened(axes, knots))
        )
        x[ridges, :, axes] = nodes
        return x, widths

    def sketch(
        self, summit: np.ndarray, axes: np.ndarray, nodes: np.ndarray, followed: int = 1
    ) -> list[Ridge]:
        """A rough ridge along each axis, at its row of `nodes`.

        Args:
            followed: How many get followers. The rest are straight lines through the summit.
        """
        x, widths = (np.tile(each, (*nodes.shape, 1)) for each in (summit, self.widths))
        x[np.arange(len(axes)), :, axes] = nodes
        if self.following:
            x[:followed], widths[:followed] = self._paths(x[:followed], axes[:followed])
        ridges = map(Ridge, axes, x, widths, self._log_masses(x, widths))
        return [ridge.refined(self.measured) for ridge in ridges]

    def other_peaks(self, summit: np.ndarray, draws: np.ndarray, bumps: np.ndarray) -> Points:
        """The high peaks, far from the summit, to which some draws or bumps in a sketch lead."""
        precision, far = np.linalg.inv(self.covariance), _ELSEWHERE + 2 * len(summit)

        def distance(x: np.ndarray) -> np.ndarray:
            return np.einsum("pn,pn->p", (x - summit) @ precision, x - summit)

        draws, bumps = (x[distance(x) > far] for x in (draws, bumps))
        if not len(draws) + len(bumps):
            return self(draws)
        points = self(np.vstack([summit, draws, bumps]))
        # Most bumps are only where a sketch meets its ridge, and slope straight to the summit.
        top, homeward = points.height[0], np.einsum("pn,pn->p", points.slope, summit - points.x)
        promising = homeward < _HOMEWARD * (top - points.height)
        promising[: len(draws) + 1], promising[0] = True, False
        points = points.take(promising)
        for remaining in reversed(range(_CLIMBS)):
            if not len((before := points).x):
                break
            points = self.climb(before.x, self.covariance)
            hopeful = points.height + remaining * (points.height - before.height) > top - HOPELESS
            points = points.take(hopeful & (distance(points.x) > far))
        return points

    def through(self, ridge: Ridge, peaks: Points) -> Ridge:
        """With a node at each of the peaks that lies above it."""
        x, height, _ = peaks
        above = height > np.interp(x[:, ridge.axis], ridge.t, ridge.logdensity)
        new = Ridge(ridge.axis, x, np.broadcast_to(self.widths, x.shape), height).take(above)
        return ridge.merged(new) if above.any() else ridge

    def climbed(self, sketch: Ridge) -> Ridge:
        """With every node on the ridge."""
        x = self._follow(np.array([sketch.axis]), sketch.points[None], ways=(1, -1, 1)).x[0]
        return self.measured(sketch._replace(points=x))

    def depth(self, ridge: Ridge, origin: np.ndarray) -> float:
        """How well its mass is hidden. By gradients, a follower that changes modes adds nothing."""
        slopes = self(ridge.points).slope[:, ridge.axis]
        return ridge.shares() @ ridge.excess(origin[ridge.axis], (slopes[:-1] + slopes[1:]) / 2)
