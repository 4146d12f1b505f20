"""The `refocal` command. Each command is a module, which imports its machinery only when it runs."""

from refocal.cli.app import main

__all__ = ["main"]
