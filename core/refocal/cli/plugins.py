"""`refocal plugins`."""


def plugins() -> None:
    """List what is installed."""
    from refocal.cli.output import table
    from refocal.registry import KINDS, installed

    for kind, (base, _) in KINDS.items():
        table(kind, ([name] for name in installed().components(base).claims))
