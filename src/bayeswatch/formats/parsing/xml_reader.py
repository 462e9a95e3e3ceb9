"""Reading XML, with a line number in every error. No external resource is fetched, and no entity is expanded."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import NoReturn
from xml.etree import ElementTree
from xml.parsers import expat

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.errors import FormatError
from bayeswatch.formats.parsing.floats import parse_float_arrays, parse_floats
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import describe_element_limit, describe_nesting_limit
from bayeswatch.progress import check_cancelled

# Editors save UTF-8 or Windows-1252 whatever the declaration says, so only these deliberate declarations are trusted.
_DECLARED_ENCODING = re.compile(
    rb"""<\?xml[^>]{0,80}encoding=["'](iso-8859-(?:[2-9]|1[3-6])|windows-125[013-8]|gb2312|gbk|big5|shift_jis|euc-kr)["']""",
    re.IGNORECASE,
)
_MAX_NAMESPACE_LENGTH = 200
"""ElementTree copies the namespace into the tag of every element."""


class XmlDocument:
    """A tree from ElementTree's C parser, which records no line numbers. A second pass finds them after an error.

    Tags and attribute names are folded to the letter case of `root_tag`. The elements with `table_tag`, which contain
    most of the numbers, are converted in one batch.
    """

    def __init__(self, text: str, root_tag: str, table_tag: str) -> None:
        # An editor or a paste may leave blank lines before the declaration, where XML allows none.
        self._text = text.lstrip()
        self._skipped_lines = text.count("\n", 0, len(text) - len(self._text))
        self.fold_case = str.upper if root_tag.isupper() else str.lower
        self._tree = tree = self._parse_tree()
        local_tags = {tag: self.fold_case(tag.rpartition("}")[2]) for tag in {element.tag for element in tree.iter()}}
        if list(local_tags) != list(local_tags.values()):
            for element in tree.iter():
                element.tag = local_tags[element.tag]
        self.root = XmlElement(tree, self)
        if tree.tag != root_tag:
            raise self.root.build_error(f"expected <{root_tag}>, but found <{tree.tag}>; check the file's extension")

        leaves = [element for element in tree.iter(table_tag) if not len(element)]
        self.tables = dict(zip(leaves, parse_float_arrays([leaf.text or "" for leaf in leaves]), strict=False))

    def get_line(self, location: int) -> int:
        return self._lines[location]

    @cached_property
    def _lines(self) -> dict[int, int]:
        return dict(zip(map(id, self._tree.iter()), self._scan_elements(), strict=True))

    def _parse_tree(self) -> ElementTree.Element:
        """Parse from the root element on, since ElementTree would expand a DTD's entities, and enforce the limits."""
        if "xmlns" in self._text or self._text.count("<") > limits.MAX_FILE_ELEMENTS:
            self._scan_elements()
        parser, start, skipped_lines = self._create_parser(), 0, self._skipped_lines

        def stop_at_root(*_: object) -> NoReturn:
            nonlocal start, skipped_lines
            start, skipped_lines = parser.CurrentByteIndex, skipped_lines + parser.CurrentLineNumber - 1
            raise StopIteration

        parser.StartElementHandler = stop_at_root
        with suppress(StopIteration):
            self._run_parser(parser)
        try:
            tree = ElementTree.fromstring(self._text.encode()[start:])
        except ElementTree.ParseError as error:
            self._scan_elements()
            raise FormatError(f"line {error.position[0] + skipped_lines}: {expat.ErrorString(error.code)}") from None
        level = [tree]
        for _ in range(limits.MAX_NESTING):
            level = [child for element in level if len(element) for child in element]
        if level:
            self._scan_elements()
        return tree

    def _scan_elements(self) -> list[int]:
        """Return the line of each element. Raise at the first syntax error or exceeded limit."""
        parser, lines, closed_tags = self._create_parser(), list[int](), list[str]()

        def on_start(*_: object) -> None:
            check_cancelled()
            lines.append(parser.CurrentLineNumber + self._skipped_lines)
            if len(lines) - len(closed_tags) > limits.MAX_NESTING:
                self._raise_error(parser, describe_nesting_limit())
            if len(lines) > limits.MAX_FILE_ELEMENTS:
                self._raise_error(parser, describe_element_limit())

        parser.StartElementHandler, parser.EndElementHandler = on_start, closed_tags.append
        self._run_parser(parser)
        return lines

    def _create_parser(self) -> expat.XMLParserType:
        def reject_entity(name: str, *_: object) -> None:
            self._raise_error(parser, f"the entity {name!r} is not expanded; write its text in place")

        def check_namespace(_: str | None, name: str | None) -> None:
            if len(name or "") > _MAX_NAMESPACE_LENGTH:
                self._raise_error(parser, f"the name of a namespace has more than {_MAX_NAMESPACE_LENGTH} characters")

        parser = expat.ParserCreate(namespace_separator="}")
        parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
        parser.StartNamespaceDeclHandler, parser.specified_attributes = check_namespace, True
        return parser

    def _run_parser(self, parser: expat.XMLParserType) -> None:
        try:
            parser.Parse(self._text, True)
        except expat.ExpatError as error:
            prefix = f"line {error.lineno + self._skipped_lines}: the XML is malformed at column {error.offset + 1}"
            raise FormatError(f"{prefix}: {expat.ErrorString(error.code)}") from None

    def _raise_error(self, parser: expat.XMLParserType, message: str) -> NoReturn:
        raise FormatError(f"line {parser.CurrentLineNumber + self._skipped_lines}: {message}")


class XmlElement:
    """An element whose errors give its line. `location` is the argument for `XmlDocument.get_line`."""

    __slots__ = ("_document", "_element", "location", "tag")

    def __init__(self, element: ElementTree.Element, document: XmlDocument) -> None:
        self._element, self._document, self.tag, self.location = element, document, element.tag, id(element)

    @property
    def children(self) -> list[XmlElement]:
        return [XmlElement(child, self._document) for child in self._element]

    @property
    def text(self) -> str:
        self.check_children(())
        return self._element.text or ""

    def find_children(self, *tags: str) -> list[XmlElement]:
        return [XmlElement(child, self._document) for child in self._element if child.tag in tags]

    def get_child_texts(self, *tags: str) -> list[str]:
        """Return the text of each child that has one of `tags`."""
        children = (child for child in self._element if child.tag in tags)
        return [XmlElement(child, self._document).text if len(child) else child.text or "" for child in children]

    def find_child(self, tag: str) -> XmlElement | None:
        """Return the child with `tag`, or None. More than one is an error."""
        matches = self._element.findall(tag)
        if len(matches) > 1:
            raise self.find_children(tag)[1].build_error(f"<{self.tag}> has more than one <{tag}>")
        return XmlElement(matches[0], self._document) if matches else None

    def require_child(self, tag: str) -> XmlElement:
        if (child := self.find_child(tag)) is None:
            raise self.build_error(f"<{self.tag}> has no <{tag}>")
        return child

    def get_child_text(self, tag: str) -> str:
        return child.text if (child := self.find_child(tag)) else ""

    def get_attribute(self, name: str) -> str:
        """Return the attribute `name`, or "" if it is absent."""
        for key, value in self._element.items():
            if self._document.fold_case(key) == name:
                return value
        return ""

    def require_attribute(self, name: str) -> str:
        if not (value := self.get_attribute(name)):
            raise self.build_error(f"<{self.tag}> has no {name}")
        return value

    def get_floats(self) -> FloatArray:
        check_cancelled()
        if (table := self._document.tables.get(self._element)) is not None:
            return table
        try:
            return parse_floats(self.text.split())
        except ValueError as error:
            raise self.build_error(f"in <{self.tag}>, {error}") from None

    def check_children(self, allowed: Container[str]) -> None:
        """Reject a child whose tag is not `allowed`, so that a misspelt or misplaced element is not skipped."""
        for child in self._element:
            if child.tag not in allowed:
                raise XmlElement(child, self._document).build_error(f"<{self.tag}> cannot hold <{child.tag}>")

    def build_error(self, message: str) -> FormatError:
        return FormatError(f"line {self._document.get_line(self.location)}: {message}")


def decode_xml(content: bytes) -> str:
    declared = _DECLARED_ENCODING.match(content)
    return decode_source(content, declared[1].decode() if declared else None)
