"""Parses a sweep file into plain data, and records the line of every key for error messages.

Scalars follow YAML 1.2's core schema, so `1e-4` is a number while `no` and `2024-01-01` are text.
"""

import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any, cast

import webencodings
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tuner.errors import Mistake, SpecError
from tuner.spec import slips

MAX_BYTES = 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 40

KeyPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"the sweep file is nested over {MAX_DEPTH} levels deep"
_TOO_MANY = f"the sweep file expands to over {MAX_VALUES:,} values"
_LARGE_LENGTH = 2**15
_UNRESOLVED_FLOAT = re.compile(r"[-+]?\.[0-9]+[eE][0-9]+")  # ruamel.yaml takes `.5e3` for a text
_LIKELY_CAUSES = {
    " *\t": "the line is indented with a tab: YAML needs spaces",
    "[^#]*\u00a0": "the line holds a no-break space, as pasted text often does: YAML needs ordinary spaces",
    "```": "the file has a Markdown fence (```): remove it",
    r"\s*//": "neither JSON nor YAML has // comments: remove the line, or begin it with #",
}


@dataclass
class Document:
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    slips: list[tuple[KeyPath, str]] = field(default_factory=list)  # those that make the file invalid
    json_text: str = ""  # multi-line JSON, whose line numbers are computed only when an error needs one

    def error_at(self, path: KeyPath, message: str) -> Mistake:
        """Build an error for the key at `path`.

        If the file lacks that key, the line is that of its nearest parent.
        """
        if self.json_text:
            text, self.json_text = self.json_text, ""
            with suppress(SpecError, RecursionError):
                self.lines = _read_yaml(text.replace("\t", " ")).lines
        known = (path[:length] for length in range(len(path), 0, -1))
        return Mistake(dotted(path), message, next((self.lines[p] for p in known if p in self.lines), None))


def dotted(path: KeyPath) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    return text.encode(errors="backslashreplace").decode()


def read(content: bytes | str) -> Document:
    if len(content) > MAX_BYTES:
        raise SpecError([Mistake("", f"the sweep file is larger than {MAX_BYTES >> 20} MiB")])
    text = _decode(content) if isinstance(content, bytes) else content
    try:
        document = _read_json(text) or _read_yaml(text)
    except RecursionError:
        raise SpecError([Mistake("", _TOO_DEEP)]) from None
    _check_values(document, document.data, ())
    return document


def read_value(text: str) -> tuple[Any, list[str]]:
    """Read one parameter's value as a sweep file would hold it, and return it with any warnings."""
    document = read(f"parameters: {text}")
    if document.slips:
        raise SpecError([Mistake("", message) for _, message in document.slips])
    return document.data["parameters"], [warning.partition(": ")[2] for warning in document.warnings]


def _decode(content: bytes) -> str:
    """Decode UTF-8, or UTF-16 if the file starts with a byte-order mark."""
    try:
        return webencodings.decode(content, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SpecError([Mistake("", "the sweep file is not UTF-8: save it as UTF-8", line)]) from None


def _read_json(text: str) -> Document | None:
    """Parse JSON, or return None.

    The YAML parser cannot do this: it rejects tabs and splits surrogate pairs.
    """
    document = Document(None, json_text=text if "\n" in text.strip() else "")

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                document.warnings.append(f"{dotted((key,))}: the key is repeated; the last one counts")
            result[key] = value
        return result

    try:
        document.data = json.loads(text, object_pairs_hook=mapping)
    except ValueError:
        return None
    return document


def _read_yaml(text: str) -> Document:
    with warnings.catch_warnings(action="ignore"):
        yaml = YAML(typ="safe", pure=True)
        builder = _Builder(yaml)
        if (root := _compose(yaml, text)) is not None:
            builder.document.data = builder.build(root, ())
    return builder.document


def _compose(yaml: YAML, text: str) -> Node | None:
    """The parser in C is ten times as fast, but it knows only YAML 1.1's syntax, which has no `[s3://a]`."""
    if len(text) > _LARGE_LENGTH and "%YAML" not in text:
        with suppress(YAMLError):
            _check_size(text)
            return cast(Node | None, YAML(typ="safe").compose(text))
    try:
        return cast(Node | None, yaml.compose(text))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = f"not valid YAML: {error.problem or error.context}"
        # The parser often reports a line or two after the one that caused the error.
        nearby = list(enumerate(text.split("\n"), 1))[max(0, (line or 0) - 3) : line or 0]
        for (number, content), (pattern, cause) in product(reversed(nearby), _LIKELY_CAUSES.items()):
            if re.match(pattern, content):
                raise SpecError([Mistake("", cause, number)]) from None
        raise SpecError([Mistake("", message, line)]) from None
    except (YAMLError, AssertionError) as error:  # ruamel.yaml asserts on an unknown %YAML version
        raise SpecError([Mistake("", f"not valid YAML: {str(error).splitlines()[0]}")]) from None


def _check_size(text: str) -> None:
    """Refuse a file before its nodes are built. The C parser has no limit on its recursion."""
    depth = values = 0
    for event in YAML(typ="safe").parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        values += isinstance(event, NodeEvent)
        if depth > MAX_DEPTH + 1:
            raise SpecError([Mistake("", _TOO_DEEP)])
        if values > MAX_VALUES:
            raise SpecError([Mistake("", _TOO_MANY)])


class _Builder:
    """Builds plain data from YAML nodes. The size and depth limits apply after aliases are expanded."""

    def __init__(self, yaml: YAML) -> None:
        self.document = Document(None)
        self._yaml = yaml
        self._values = 0

    def build(self, node: Node, path: KeyPath) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise SpecError([Mistake("", _TOO_MANY)])
        if len(path) > MAX_DEPTH:
            raise SpecError([Mistake("", _TOO_DEEP, node.start_mark.line + 1)])
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, MappingNode) and kind == "map":
            return self._checked(node, path, self._mapping(node, path))
        if isinstance(node, SequenceNode) and kind == "seq":
            items = [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
            return self._checked(node, path, items)
        if isinstance(node, ScalarNode) and not node.style and _UNRESOLVED_FLOAT.fullmatch(node.value):
            return float(node.value)
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if isinstance(node, ScalarNode) and kind in ("int", "float", "bool", "null"):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError):
                raise SpecError([self.document.error_at(path, f"cannot be read as a YAML {kind}")]) from None
        raise SpecError([self.document.error_at(path, f"the YAML tag {kind!r} is not supported")])

    def _checked(self, node: MappingNode | SequenceNode, path: KeyPath, data: Any) -> Any:
        for where, message, is_certain in slips.in_collection(node, path):
            if is_certain:
                self.document.slips.append((where, message))
            else:
                self.document.warnings.append(str(self.document.error_at(where, message)))
        return data

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise SpecError([Mistake(dotted(path), "a key must be plain text", line)])
            if str(key.tag) == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise SpecError([Mistake(dotted(path), "<< can only merge mappings", line)])
                    for name, item in self.build(source, path).items():
                        merged.setdefault(name, item)
                continue
            where = (*path, key.value)
            self.document.lines[where] = line
            if key.value in own:
                repeated = self.document.error_at(where, "the key is repeated; the last one counts")
                self.document.warnings.append(str(repeated))
            own[key.value] = self.build(value, where)
        return merged | own


def _check_values(document: Document, value: Any, path: KeyPath) -> None:
    """Reject values that strict JSON or the database cannot store."""
    if len(path) > MAX_DEPTH:
        raise SpecError([Mistake("", _TOO_DEEP)])
    if isinstance(value, dict):
        for key, item in value.items():
            _check_values(document, key, (*path, key))
            _check_values(document, item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_values(document, item, (*path, index))
    elif isinstance(value, int | float) and not abs(value) <= 1.7e308:
        raise SpecError([document.error_at(path, "must be a finite number")])
    elif isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise SpecError([document.error_at(path, "holds a NUL character or half of a surrogate pair")])
