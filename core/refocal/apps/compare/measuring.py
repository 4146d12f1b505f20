"""Measuring an entry's iterations, outside its timing."""

from collections.abc import Callable, Sequence

import numpy as np

from refocal.apps.compare.planning import EntryPlan
from refocal.model.geometry import Floats, Window
from refocal.outputs.resampling import resampled
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.tiles import Tile, within
from refocal.recipe.figure import Figure
from refocal.solving.metrics import ESTIMATE_FLOOR, i_divergence, relative_error
from refocal.solving.stopping import Progress

Row = dict[str, float]


def measures(volume: Floats, entry: EntryPlan, figures: Sequence[Figure]) -> Row:
    """The errors and the figures' columns for a whole volume on the common grid."""
    row = {}
    if entry.truth is not None:
        row["i_divergence"] = i_divergence(volume, entry.truth)
        row["relative_error"] = relative_error(volume, entry.truth)
    for figure in figures:
        row |= figure.track(volume, entry.grid)
    return row


class Recorder(Reporter):
    """Collects an entry's measures while its plan is executed."""

    def __init__(
        self, entry: EntryPlan, figures: Sequence[Figure], watch: Callable[[float], None]
    ) -> None:
        self._entry, self._figures, self._watch = entry, figures, watch
        self._rows: dict[Tile, list[Row]] = {}

    def solving(self, plan: Plan, resumed: int) -> None:
        self._plan, self._truth = plan, self._entry.truth
        if self._truth is not None and len(plan.tiles) > 1:
            own = resampled(self._truth, self._entry.grid, plan.setup.grid)
            self._truth = plan.setup.postprocessor.invert(own)
            self._floor = ESTIMATE_FLOOR * float(self._truth.max())

    def advance(self, share: float) -> None:
        self._watch(share)

    def iterated(self, job: Job, progress: Progress) -> None:
        row = self._of_tile(job.tile, progress) if self._is_tiled else self._of_whole(progress)
        self._rows.setdefault(job.tile, []).append({"seconds": progress.seconds, **row})

    def history(self) -> dict[str, Floats]:
        """Each measure by iteration. A tile that ended early counts with its last iteration."""
        tiles = list(self._rows.values())
        count = max(map(len, tiles))
        padded = [rows + rows[-1:] * (count - len(rows)) for rows in tiles]
        sums = {
            column: np.sum([[row[column] for row in rows] for rows in padded], axis=0, dtype=float)
            for column in tiles[0][0]
        }
        if self._is_tiled:
            sums["deviance"] /= np.maximum(sums.pop("weight"), 1e-30)
            if self._truth is not None:
                norm = np.linalg.norm(self._truth.astype(np.float64))
                sums["relative_error"] = np.sqrt(sums.pop("squared_error")) / norm
        sums["seconds"] += self._plan.setup.channels[0].trial_seconds
        return {"iteration": np.arange(1, count + 1), **sums}

    @property
    def _is_tiled(self) -> bool:
        return len(self._plan.tiles) > 1

    def _of_whole(self, progress: Progress) -> Row:
        problem, entry = progress.problem, self._entry
        deviance = problem.deviance(progress.image)
        row = {"deviance": problem.device.host(deviance).item()}
        if entry.truth is None and not self._figures:
            return row
        setup = self._plan.setup
        volume = resampled(setup.postprocessor.apply(progress.volumes[0]), setup.grid, entry.grid)
        return row | measures(volume, entry, self._figures)

    def _of_tile(self, tile: Tile, progress: Progress) -> Row:
        """Sums over the pixels and voxels that the tile owns, so that each counts once."""
        problem, device = progress.problem, progress.problem.device
        weights = device.zeros(problem.data.shape)
        weights[..., *tile.owned] = 1
        weights *= problem.weights
        weight = float(weights.sum(dtype=float))
        mean = problem.weighted(weights).deviance(progress.image)
        row = {"deviance": weight * device.host(mean).item(), "weight": weight}
        if self._truth is None:
            return row
        owned = self._owned_voxels(tile)
        volume = progress.volumes[0][:, *owned].astype(np.float64)
        truth = self._truth[:, *within(tile.voxels, owned)]
        positive = np.maximum(volume, self._floor)
        row["i_divergence"] = i_divergence(positive, truth) if truth.any() else positive.sum()
        return row | {"squared_error": float(np.square(volume - truth).sum())}

    def _owned_voxels(self, tile: Tile) -> Window:
        rows, columns = (
            slice(span.start * cuts.voxels // cuts.pixels, span.stop * cuts.voxels // cuts.pixels)
            for span, cuts in zip(tile.owned, (self._plan.tiles.y, self._plan.tiles.x), strict=True)
        )
        return rows, columns
