"""Installing a plugin for the length of a test, as pip would."""

import sys
from textwrap import dedent

import pytest

from refocal.components.registry import installed


def write_distribution(folder, module, group="refocal"):
    metadata = folder / f"{module}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\nplugin = {module}\n")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(module, source)`, with an entry point in refocal's group or another."""
    modules = []

    def install(module, source, group="refocal"):
        folder = tmp_path / f"site-{module}"
        folder.mkdir()
        (folder / f"{module}.py").write_text(dedent(source))
        write_distribution(folder, module, group)
        monkeypatch.syspath_prepend(folder)
        modules.append(module)
        installed.cache_clear()

    yield install
    for module in modules:
        sys.modules.pop(module, None)
    installed.cache_clear()
