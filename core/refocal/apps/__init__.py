"""What the commands and the Python functions do, each made of the stages below."""
