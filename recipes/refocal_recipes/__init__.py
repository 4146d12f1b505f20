"""The bundled recipes, with the specimens and the figures that they name."""

from pathlib import Path

from refocal import Figure, Specimen, hookimpl


@hookimpl
def refocal_recipes() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.yaml"))


@hookimpl
def refocal_specimens() -> list[type[Specimen]]:
    from refocal import Volume
    from refocal_recipes.specimens import phantoms, solids

    papers = [solids.ThreeSpheres, solids.LargeBead, solids.Annulus, solids.TwoDiscs]
    general = [phantoms.Cell, phantoms.Pollen, solids.Beads, solids.Spheres, solids.Usaf, Volume]
    return [*general, *papers]


@hookimpl
def refocal_figures() -> list[type[Figure]]:
    from refocal_recipes.figures.slices import Slices
    from refocal_recipes.figures.strata_model import AxialAsymmetry, StrataCount, Superposition
    from refocal_recipes.figures.strata_restoration import Restorations, Visibility
    from refocal_recipes.figures.usaf import UsafThroughDepth

    preza = [Superposition, AxialAsymmetry, Restorations, Visibility, StrataCount]
    return [*preza, UsafThroughDepth, Slices]
