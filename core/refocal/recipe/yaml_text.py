"""Reading and writing YAML, with the line of each value.

PyYAML follows YAML 1.1, where `no` is false, `010` is 8, `1:30` is 90 and `1e-3` is text. So here
it only finds the structure. What is not plainly a number, true, false or null stays text, and the
type of its key decides what it means.
"""

import re
from dataclasses import replace
from typing import Any

import yaml

from refocal.components.locations import Keys, Location, Text

MAX_VALUES = 200_000
"""The most values in a recipe, counted with aliases expanded."""
MAX_DEPTH = 30

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})$")
_DECIMAL = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)$")
_WORDS = {
    spell(word): value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spell in (str.lower, str.title, str.upper)
}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")}


def parse_yaml(text: str | bytes, location: Location) -> Any:
    """Nested `Keys`, lists, `Text` and numbers. A key with nothing after it counts as absent."""
    try:
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, location) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise location.error(f"not UTF-8 text ({reason}). Save the recipe as UTF-8.") from None
    except RecursionError:
        raise location.error(f"nested more than {MAX_DEPTH} levels deep.") from None
    return None if node is None else _NodeReader().read(node, location, 0)


def _syntax_error(error: yaml.MarkedYAMLError, location: Location) -> Exception:
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if "'\\t'" in cause:
        remedy = "Use spaces, not tabs."
    elif "double-quoted" in cause and "escape" in cause:
        remedy = "Put a path with backslashes in single quotes."
    elif "'`'" in cause:
        remedy = "Remove the lines of backticks that were pasted with it."
    elif error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        remedy = "It has no-break spaces, as pasted text often does. Retype them as plain spaces."
    elif "alias" in cause:
        remedy = "Put a pattern that starts with * in quotes."
    else:
        remedy = "Check the indentation and brackets, and that a space follows each colon."
    if location.line and error.problem_mark:
        location = replace(location, line=error.problem_mark.line + 1)
    return location.error(f"not valid YAML: {cause}. {remedy}")


class _NodeReader:
    def __init__(self) -> None:
        self.values = 0

    def read(self, node: yaml.Node, location: Location, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise replace(location, key="").error(
                f"a recipe holds at most {MAX_VALUES:,} values, {MAX_DEPTH} levels deep. "
                "Look for aliases that repeat themselves."
            )
        if node.tag not in _PLAIN_TAGS:
            raise location.error(f"recipes take no YAML tags. Remove {node.tag}.")
        if isinstance(node, yaml.ScalarNode):
            return (
                Text.at(location, node.value) if node.style else parse_scalar(node.value, location)
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location, depth)
        return [
            self.read(item, _child(location, index, item), depth + 1)
            for index, item in enumerate(node.value)
        ]

    def _mapping(self, node: yaml.MappingNode, location: Location, depth: int) -> Keys:
        merged, own = Keys(location), Keys(location)
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise location.error("a key has to be a word. Check the brackets.")
            key = key_node.value
            here = _child(location, key, key_node)
            if key in lines:
                raise here.error(f"this key is repeated from line {lines[key]}. Keep one of them.")
            lines[key] = key_node.start_mark.line + 1
            if key == "<<":
                shared = self.read(value_node, location, depth + 1)
                for part in reversed(shared if isinstance(shared, list) else [shared]):
                    if not isinstance(part, Keys):
                        raise here.error("only a mapping can be merged.")
                    merged.take(part)
            elif value_node.value != "" or value_node.style or node.flow_style:
                # In braces a blank is kept: it is the remains of `{na:1.4}` or `{na: 1,4}`.
                own.put(key, self.read(value_node, here, depth + 1), here)
            else:
                own.locations[key] = here
        merged.take(own)
        return merged


def _child(location: Location, key: object, node: yaml.Node) -> Location:
    return location.child(key, location.line and node.start_mark.line + 1)


def parse_scalar(text: str, location: Location) -> Any:
    """An unquoted value as a number, a boolean, None or text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.match(text):
        return int(text)
    return float(text) if _DECIMAL.match(text) else Text.at(location, text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        in_one_line = not any(isinstance(item, dict | list | str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=in_one_line)


_Dumper.add_representer(list, _Dumper.represent_list)
# Text that would be read back as a number has to be quoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _DECIMAL, "-+.0123456789")


def format_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
