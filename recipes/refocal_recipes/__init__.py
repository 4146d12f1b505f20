"""The bundled recipes, with the specimens and the figures that they name."""

from pathlib import Path

from refocal import Specimen, hookimpl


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
