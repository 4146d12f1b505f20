"""Settings as short text, spelled as a recipe spells them."""

from typing import Any


def in_words(keys: dict[str, Any], sign: str, separator: str) -> str:
    """A name stands alone; every other key stands before the sign and its value."""
    pairs = ((key, _value(item, sign, separator)) for key, item in keys.items())
    return separator.join(text if key == "name" else f"{key}{sign}{text}" for key, text in pairs)


def _value(value: object, sign: str, separator: str) -> str:
    if isinstance(value, dict):
        text = in_words(value, sign, separator)
        return text if value.keys() == {"name"} else f"({text})"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
