"""The same measures for every entry, taken outside its timing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refocal.apps.compare.results import EntryResult
from refocal.model.geometry import Floats, Grid
from refocal.model.operator import Operator
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.outputs.resampling import resampled
from refocal.recipe.figure import Figure
from refocal.solving.automatic import solve
from refocal.solving.metrics import i_divergence, relative_error, smoothed_error
from refocal.solving.stopping import Progress


@dataclass(frozen=True)
class Judge:
    grid: Grid
    truth: Floats | None
    figures: Sequence[Figure]

    def outcome(
        self,
        label: str,
        operator: Operator[Any],
        problem: Problem,
        solver: Solver,
        watch: Callable[[Progress], None],
    ) -> EntryResult:
        """Solves, and measures every iteration."""
        rows: list[dict[str, float]] = []

        def measure(progress: Progress) -> None:
            del rows[progress.iteration - 1 :]  # If the run is repeated, the repeat is reported.
            estimate = progress.step.estimate
            deviance = problem.deviance(problem.imaging.project(estimate))
            row = {"iteration": progress.iteration, "seconds": progress.seconds}
            row["deviance"] = problem.device.host(deviance).item()
            if self.truth is not None or self.figures:
                (volume,) = problem.device.host(problem.written(estimate))
                row |= self._measures(resampled(volume, problem.grid, self.grid))
            rows.append(row)
            watch(progress)

        solution = solve(problem, solver, measure)
        volume = resampled(solution.volumes[0], problem.grid, self.grid)
        history = {column: np.array([row[column] for row in rows]) for column in rows[0]}
        final = rows[solution.iterations - 1] | {"seconds": solution.seconds}
        if self.truth is not None:
            final["smoothed_error"] = smoothed_error(volume, self.truth, self.grid.voxel_um)
        return EntryResult(label, operator, solution.solver, volume, history, final)

    def _measures(self, volume: Floats) -> dict[str, float]:
        measures = {}
        if self.truth is not None:
            measures["i_divergence"] = i_divergence(volume, self.truth)
            measures["relative_error"] = relative_error(volume, self.truth)
        for figure in self.figures:
            measures |= figure.track(volume, self.grid)
        return measures
