"""What the commands and the Python functions do, built from the five stages."""
