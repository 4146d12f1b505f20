"""The bundled recipes, with the specimens and the figures that they name."""

from pathlib import Path

from refocal import Figure, Specimen, hookimpl


@hookimpl
def refocal_recipes() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.yaml"))


@hookimpl
def refocal_specimens() -> list[type[Specimen]]:
    from refocal import Volume
    from refocal_recipes.specimens.phantoms import Cell, Pollen
    from refocal_recipes.specimens.solids import (
        Annulus,
        Beads,
        LargeBead,
        Spheres,
        ThreeSpheres,
        TwoDiscs,
        Usaf,
    )

    return [Cell, Beads, Spheres, Usaf, Pollen, ThreeSpheres, LargeBead, Annulus, TwoDiscs, Volume]


@hookimpl
def refocal_figures() -> list[type[Figure]]:
    from refocal_recipes.figures.slices import Slices
    from refocal_recipes.figures.strata_model import AxialAsymmetry, StrataCount, Superposition
    from refocal_recipes.figures.strata_restoration import Restorations, Visibility
    from refocal_recipes.figures.usaf import UsafThroughDepth

    return [
        Superposition,
        AxialAsymmetry,
        Restorations,
        Visibility,
        StrataCount,
        UsafThroughDepth,
        Slices,
    ]
