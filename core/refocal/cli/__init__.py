"""The `refocal` command. Each command is a module that imports its machinery only as it runs."""

from refocal.cli.app import main

__all__ = ["main"]
