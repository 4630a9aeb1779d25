"""Finds the constants for which a pattern comes closest to a region's results. This runs in the worker.

A fit is only a guess. The region check then says whether the two are the same.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.worker.execute import Compiled, Program

#: The name of the one input, in a region and in a formula.
INPUT = "x in"
#: A fit is reported if what it leaves is at most this share of what a straight line leaves.
_CLOSE = 0.3
#: Its numbers are refined if the best first guess is within this share.
_PROMISING = 0.5
#: The spread and the centre of the ordinary probes, and the spreads of the probes on which an epsilon shows.
_ORDINARY = ((1.0, 0.0), (2.5, 0.5), (0.6, -0.4))
_TINY = (3e-2, 3e-3, 3e-4, 2e-5, 1e-6, 1e-8)
_MAX_STARTS = 100
#: Refining may make a number at most this many times larger.
_FARTHEST = 20
#: How many values each element of a scale or a bias is fitted to, at least.
_SAMPLES = 24

Numbers: TypeAlias = Mapping[str, float]


@dataclass(frozen=True)
class Formula:
    """A pattern as a program, in which the open constants are inputs."""

    program: Program
    #: Each open number with its default, or None.
    scalars: Mapping[str, float | None]
    #: Each open tensor, and whether it may be left out.
    tensors: Mapping[str, bool]
    mixes: bool


@dataclass(frozen=True)
class Subject:
    """A region as a program, with its constants, among which those of a pattern are looked for first."""

    program: Program
    shape: tuple[int, ...]
    dtype: str
    numbers: Sequence[float]
    tensors: Sequence[Any]


@dataclass(frozen=True)
class Fit:
    #: Whether it agrees with the region up to rounding, on the ordinary probes.
    exact: bool
    #: What it leaves, as a share of what a straight line leaves.
    gap: float
    numbers: Numbers
    #: For each tensor: None to leave it out, the index of one of the region's own, or new data.
    tensors: Mapping[str, Any]
    #: The spread of the inputs on which it agrees least.
    weakest: float


class _Probe(NamedTuple):
    spread: float
    x: Any
    y: Any


def best_fits(subject: Subject, formulas: Sequence[Formula]) -> list[Fit | None]:
    """Return for each formula its closest fit, or None if it does not come close. Raise if the region does not run."""
    with np.errstate(all="ignore"):
        probes = _Probes(subject)
        return [_Fitter(probes, formula).fit() for formula in formulas]


def _rms(data: Any) -> float:
    return float(np.sqrt(np.mean(np.square(np.where(np.isfinite(data), data, 0)))))


class _Probes:
    """The region's results on seeded inputs."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self._run, self._random = subject, Compiled(subject.program), np.random.default_rng(0)
        self.is_half = np.dtype(subject.dtype).itemsize < 4
        self.rounding = 3e-3 if self.is_half else 1e-5
        self.ordinary = [self._probe(*setting) for setting in _ORDINARY]
        if not np.isfinite(self.ordinary[0].y).any():
            self.ordinary = [self._probe(spread / 5, spread + 1) for spread, _ in _ORDINARY]
        shape = self.ordinary[0].y.shape
        fitting = (data.shape for data in subject.tensors if _fits(data.shape, shape))
        #: The shape of a scale or a bias.
        self.channels = np.broadcast_shapes((1,) * len(shape), *fitting)
        for _ in range(len(self.ordinary), _SAMPLES * math.prod(self.channels) // (math.prod(shape) or 1)):
            self.ordinary.append(self._probe(self._random.uniform(0.5, 3), self._random.uniform(-1, 1)))
        self._tiny: list[_Probe] | None = None
        wanted = np.stack([probe.y for probe in self.ordinary])
        self.size = self.curve = _rms(wanted)
        if shape == subject.shape:
            line = [np.stack([probe.x for probe in self.ordinary]).astype(np.float64), np.ones_like(wanted)]
            self.curve = _rms(_least_squares(wanted, line, self.channels)[1])

    def _probe(self, spread: float, centre: float = 0.0) -> _Probe:
        x = np.asarray(self._random.standard_normal(self.subject.shape) * spread + centre).astype(self.subject.dtype)
        return _Probe(spread, x.astype(np.float32), self._run({INPUT: x})[0].astype(np.float64))

    @property
    def tiny(self) -> list[_Probe]:
        """The probes on which small inputs give large results, as they do in a normalisation."""
        if self._tiny is None:
            probes = (self._probe(spread) for spread in _TINY[: 2 if self.is_half else None])
            self._tiny = [probe for probe in probes if _rms(probe.y) > max(10 * probe.spread, 1e-3)]
        return self._tiny


def _fits(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1]))


def _least_squares(wanted: Any, basis: Sequence[Any], channels: tuple[int, ...]) -> tuple[list[Any], Any]:
    """Return the weight of each basis array in each channel, and what is left. Axis 0 runs over the probes."""
    usable = np.isfinite(wanted + sum(basis))
    columns = [np.where(usable, column, 0) for column in (*basis, wanted)]
    axes = (0, *(axis for axis, size in enumerate(channels, 1) if size == 1))
    rows = [[(a * b).sum(axes).reshape(channels) for b in columns] for a in columns[:-1]]
    system = np.nan_to_num(np.moveaxis(np.array(rows), (0, 1), (-2, -1)))
    normal = system[..., :-1]
    ridge = 1e-12 * np.trace(normal, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    weights = list(np.moveaxis(np.linalg.solve(normal + ridge * np.eye(len(basis)), system[..., -1:])[..., 0], -1, 0))
    return weights, wanted - sum(weight * column for weight, column in zip(weights, basis))


class _Fitter:
    def __init__(self, probes: _Probes, formula: Formula) -> None:
        self._probes, self._formula, self._subject = probes, formula, probes.subject

    def fit(self) -> Fit | None:
        try:
            self._run = Compiled(self._formula.program)
            fits = [fit for own in self._own_tensors() if (fit := self._fit(own))]
        except (OSError, MemoryError):
            raise
        except Exception:
            # The pattern does not run on such an input, or gives another shape.
            return None
        return min(fits, key=lambda fit: (not fit.exact, fit.gap), default=None)

    def _own_tensors(self) -> Iterator[Mapping[str, int]]:
        """Yield the ways to give the region's own tensors to the variables. Those that get none are fitted."""
        yield {}
        needed = [name for name, optional in self._formula.tensors.items() if not optional]
        orders = itertools.permutations(range(len(self._subject.tensors)), len(needed)) if needed else ()
        yield from (dict(zip(needed, order)) for order in itertools.islice(orders, 6))

    def _fit(self, own: Mapping[str, int]) -> Fit | None:
        probes = self._probes
        given = {name: self._subject.tensors[index] for name, index in own.items()}
        starts = [(_rms(self._left(numbers, given, probes.ordinary)[1]), numbers) for numbers in self._starts()]
        left, numbers = min(starts, key=lambda start: start[0])
        floor = probes.rounding * probes.size
        if not left <= max(floor, (_PROMISING if numbers else _CLOSE) * probes.curve) or not probes.size:
            return None
        if numbers:
            near = sorted(starts, key=lambda start: start[0])[:8]
            refined = self._refined(min((n for _, n in near), key=lambda n: self._loss(n, given)), given)
            # Far enough out, many patterns imitate a Relu or a line. So a fit moves only a little, and only to agree.
            is_near = all(abs(refined[name]) <= _FARTHEST * max(abs(number), 1) for name, number in numbers.items())
            if is_near and (rest := _rms(self._left(refined, given, probes.ordinary)[1])) <= floor:
                left, numbers = rest, refined
        data = {**given, **self._left(numbers, given, probes.ordinary)[0]}
        errors = {p.spread: _rms(p.y - self._result(p, numbers, data)) for p in (*probes.ordinary[:1], *probes.tiny)}
        left = _rms(np.stack([probe.y - self._result(probe, numbers, data) for probe in probes.ordinary]))
        if left > max(floor, _CLOSE * probes.curve):
            return None
        tensors = {name: own[name] if name in own else self._named(name, numbers, data) for name in data}
        if any(found is None and not self._formula.tensors[name] for name, found in tensors.items()):
            return None
        return Fit(left <= floor, left / (probes.curve or 1), numbers, tensors, max(errors, key=errors.__getitem__))

    def _result(self, probe: _Probe, numbers: Numbers, tensors: Mapping[str, Any]) -> Any:
        constants = {name: np.asarray(data, np.float32) for name, data in {**numbers, **tensors}.items()}
        result = self._run({**constants, INPUT: probe.x})[0]
        if result.shape != probe.y.shape:
            raise ValueError("another shape")
        # NaN where the region has a number is as wrong as can be, but must not hide how the rest compares.
        return np.where(np.isfinite(result) | ~np.isfinite(probe.y), result, 1e6).astype(np.float64)

    def _left(self, numbers: Numbers, given: Mapping[str, Any], probes: Sequence[_Probe]) -> tuple[dict[str, Any], Any]:
        """Fit the open tensors, as if the pattern were linear in them. Return them, and what is left."""
        zeros = {name: 0.0 for name in self._formula.tensors if name not in given}

        def results(tensors: Mapping[str, float]) -> Any:
            return np.stack([self._result(probe, numbers, {**given, **tensors}) for probe in probes])

        base = results(zeros)
        wanted = np.stack([probe.y for probe in probes]) - base
        if not zeros:
            return {}, wanted
        basis = [results({**zeros, name: 1.0}) - base for name in zeros]
        weights, left = _least_squares(wanted, basis, self._probes.channels)
        return dict(zip(zeros, weights)), left

    def _starts(self) -> Iterator[Numbers]:
        own = self._subject.numbers
        likely = [*own, *(1 / number for number in own if number), 0.5, 1.0, 0.0, *(-number for number in own)]
        likely += [float(size) for size in self._subject.shape if self._formula.mixes]
        scalars = self._formula.scalars
        options = [dict.fromkeys(likely if usual is None else [usual, *likely]) for usual in scalars.values()]
        most = round(_MAX_STARTS ** (1 / (len(options) or 1)))
        return (dict(zip(scalars, values)) for values in itertools.product(*(list(each)[:most] for each in options)))

    def _errors(self, numbers: Numbers, given: Mapping[str, Any]) -> Any:
        left = self._left(numbers, given, [*self._probes.ordinary, *self._probes.tiny])[1]
        return np.where(np.isfinite(left), left, 0).ravel()

    def _loss(self, numbers: Numbers, given: Mapping[str, Any]) -> float:
        return _rms(self._errors(numbers, given))

    def _refined(self, start: Numbers, given: Mapping[str, Any]) -> Numbers:
        """Improve the numbers by Gauss-Newton steps, and then prefer the simplest numbers that do as well."""
        best, loss, enough = dict(start), self._loss(start, given), self._probes.rounding * self._probes.size / 30
        for _ in range(16):
            if loss <= enough:
                break
            errors, steps = self._errors(best, given), {name: abs(n) * 2e-3 or 1e-6 for name, n in best.items()}
            slopes = [self._errors({**best, name: best[name] + step}, given) - errors for name, step in steps.items()]
            moves = np.linalg.lstsq(np.stack(slopes, 1), -errors, rcond=None)[0]
            tries = (
                {name: best[name] + float(move) * steps[name] / 2**halving for name, move in zip(best, moves)}
                for halving in range(8)
            )
            better = next(((n, new) for n in tries if (new := self._loss(n, given)) < 0.99 * loss), None)
            if better is None:
                break
            best, loss = better
        for name in best if best != start else ():
            simple = [*self._subject.numbers, 0.0, *(float(f"{best[name]:.{digits}g}") for digits in range(1, 7))]
            good = (n for n in simple if self._loss({**best, name: n}, given) <= max(1.5 * loss, enough))
            best[name] = next(good, best[name])
        return best

    def _named(self, name: str, numbers: Numbers, fitted: Mapping[str, Any]) -> Any:
        """Return None for a fitted tensor that does nothing, the index of an equal one in the region, or its data."""
        data = fitted[name]
        room = 3 * self._probes.rounding * max(_rms(data), self._probes.size)

        def equals(other: Any) -> bool:
            return _fits(np.shape(other), data.shape) and bool(np.abs(data - other).max() <= room)

        # A 1 does nothing as a factor, but does as an addend.
        probe = self._probes.ordinary[0]
        change = self._result(probe, numbers, {**fitted, name: data + 1}) - self._result(probe, numbers, fitted)
        is_addend = bool(np.nanmax(np.abs(change - 1)) < 1e-2)
        if equals(0.0) or (equals(1.0) and not is_addend):
            return None
        own = next((index for index, tensor in enumerate(self._subject.tensors) if equals(tensor)), None)
        if own is not None:
            return own
        for axis in range(data.ndim):
            data = mean if equals(mean := data.mean(axis, keepdims=True)) else data
        return data.reshape(tuple(itertools.dropwhile(lambda size: size == 1, data.shape)))
