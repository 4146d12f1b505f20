"""One adapter for each format. Each has `images(path, handles)`, which reads no pixels.

`handles` takes whatever has to be closed once the images are no longer in use.
"""
