"""The formats that are TIFF files."""
