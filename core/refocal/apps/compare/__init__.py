"""Several solvers and operators on one image, measured alike and reported together."""
