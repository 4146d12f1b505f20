"""The libraries that only some formats need."""

import importlib
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError


def library(module: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise RefocalError(
            f"{path}: this format needs the library {name} ({error}). Install it with "
            f"`pip install {name}`, or install refocal with its extra `{extra}` or `all`."
        ) from error
