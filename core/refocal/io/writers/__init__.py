"""The output formats: OME-TIFF, ImageJ TIFF and OME-Zarr."""
