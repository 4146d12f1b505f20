"""Known specimens, and their images through any microscope."""
