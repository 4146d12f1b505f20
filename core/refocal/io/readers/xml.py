"""Parsing the untrusted XML in image files."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def parse(text: str) -> Element:
    """The root element, with namespaces dropped from all tags."""
    if "<!DOCTYPE" in text:  # No microscope writes one, and entities can be declared only there.
        raise ValueError("its XML metadata has a document type declaration")
    root = ElementTree.fromstring(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def attributes(parent: Element, path: str) -> dict[str, str]:
    """The attributes of the first matching element, if there is one."""
    element = parent.find(path)
    return {} if element is None else element.attrib
