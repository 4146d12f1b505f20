"""A recipe's lines, each with its comment."""

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from refocal.io import MetadataValue

MARK = "FILL IN"
_COMMENT_COLUMN = 34
_WIDTH = 100


@dataclass(frozen=True)
class Line:
    text: str
    comment: str = ""
    blank: str = ""
    """The key that the user has to fill in here."""

    @classmethod
    def stating(cls, key: str, entry: MetadataValue, folder: Path | None = None) -> Line:
        """A key with its value and origin, for a recipe that will lie in `folder`."""
        return cls(f"{key}: {written(entry.value, folder)}", f"From {entry.origin}.")

    def indented(self, spaces: int) -> Line:
        return Line(" " * spaces + self.text, self.comment, self.blank)

    def __str__(self) -> str:
        # Names come from the file, and a line break in one would otherwise end the comment.
        comment = "".join(letter if letter.isprintable() else " " for letter in self.comment)
        if self.blank:
            comment = f"{MARK}. {comment}"
        column = _COMMENT_COLUMN if self.text else 0
        rows = textwrap.wrap(comment, _WIDTH - column - 2, break_on_hyphens=False)
        if not rows:
            return self.text
        start = f"{self.text}  " if self.text else ""
        return start.ljust(column) + f"\n{' ' * column}".join(f"# {row}" for row in rows)


def written(value: object, folder: Path | None = None) -> str:
    """A value in YAML. A path is absolute, unless it lies under the recipe's folder."""
    match value:
        case float():
            return f"{value:.5g}"
        case dict():
            return "{" + ", ".join(f"{key}: {number:.10g}" for key, number in value.items()) + "}"
        case Path():
            path = value.absolute()
            is_near = folder and path.is_relative_to(folder) and path != folder
            return quoted(
                f"./{path.relative_to(folder).as_posix()}" if folder and is_near else path
            )
        case _:
            return str(value)


def quoted(value: object) -> str:
    text = str(value)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
