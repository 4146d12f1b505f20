"""refocal in napari: a reader and one widget. napari finds both through `napari.yaml`."""
