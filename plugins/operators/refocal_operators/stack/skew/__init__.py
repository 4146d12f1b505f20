"""What the stack operators need for a scan at an angle to the focal plane.

The specimen stays upright, on planes that wrap around. Each image plane is a window on them, which
moves on with the scan. That move is a phase at each lateral frequency, so K stays as it is.
"""
