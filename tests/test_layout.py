"""The shape of the source. The import rules are in pyproject.toml."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_folder_has_more_than_sixteen_modules():
    modules = [
        path for top in ("core", "plugins", "recipes") for path in (ROOT / top).rglob("*.py")
    ]
    (folder, count), *_ = Counter(path.parent for path in modules).most_common()
    assert count <= 16, folder
