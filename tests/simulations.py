"""A recipe that is quick to simulate and to restore."""

import yaml

from runs import OPTICS


def small_recipe(simulate=(), given=(), **keys):
    simulation = {"specimen": {"name": "beads", "count": 5}, "shape": [10, 16, 20]}
    return {
        "input": {
            "simulate": simulation | dict(simulate),
            "voxel_um": [0.25, 0.1, 0.1],
            "background": 0,
            **dict(given),
        },
        "microscope": OPTICS,
        "solver": {"name": "dv-em", "iterations": 3},
        **keys,
    }


def saved(folder, recipe):
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe), "utf-8")
    return path
