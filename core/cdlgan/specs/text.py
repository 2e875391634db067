"""From the bytes of a spec, in JSON or YAML as people type them, to plain values."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from cdlgan.errors import Problem, SpecError

MAX_SPEC_BYTES = 64 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000

# What pasting brings along, and the parser's own words do not explain.
_MENDS = {
    rb"(?m)^ *\t+[\w-]": "Indent YAML with spaces, not tabs.",
    rb"(?m)(^|\s)(//|/\*)": "A comment starts with #.",
    rb"```": "Remove the lines of backticks.",
    rb"\xc2\xa0": "Replace the no-break spaces with plain ones.",
}


class _TabsAsSpaces(Scanner):
    """YAML allows tabs anywhere but in indentation. ruamel allows them only inside brackets."""

    def scan_to_next_token(self) -> Any:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            length = 1
            while self.reader.peek(length) in " \t":
                length += 1
            if self.allow_simple_key and self.reader.peek(length) not in "{#\r\n\0":
                return
            self.reader.forward(length)
            super().scan_to_next_token()


class _BoundedComposer(Composer):
    """Counts values and levels as they will be once aliases are written out."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._values = self._level = self._deepest = 0
        self._extents: dict[str, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        is_alias = isinstance(event, AliasEvent)
        values_before, deepest_before = self._values, self._deepest
        values, levels = self._extents.get(event.anchor, (1, 1)) if is_alias else (1, 1)
        self._values += values
        self._deepest = self._level + levels
        if self._deepest > MAX_DEPTH or self._values > MAX_VALUES:
            problem = f"a spec holds at most {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep"
            raise ComposerError(problem=problem, problem_mark=event.start_mark)
        names_anchor = event.anchor is not None and not is_alias
        if names_anchor:
            # A value that holds itself has no end.
            self._extents[event.anchor] = (MAX_VALUES, MAX_DEPTH)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if names_anchor:
            self._extents[event.anchor] = (
                self._values - values_before,
                self._deepest - self._level,
            )
        self._deepest = max(self._deepest, deepest_before)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        # ruamel's own check passes over a mapping that merges another.
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key.value, str):
                raise ComposerError(problem="a field's name is text", problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"{key.value[:60]!a} is given twice; remove one"
                raise ComposerError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


class _JsonValues(SafeConstructor):
    """Builds only what JSON can hold, so that `dataset: 2024-05-01` is a name."""

    def construct_text(self, node: Any) -> str:
        # JSON writes a character beyond 16 bits as two escapes, which YAML leaves apart.
        text: str = self.construct_scalar(node)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError, TypeError):
            problem = "this value cannot be read"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


for _tag in ("str", "timestamp"):
    _JsonValues.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonValues.construct_text)
for _tag in ("binary", "omap", "pairs", "set"):
    _JsonValues.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonValues.construct_undefined)


def load_document(data: bytes) -> object:
    if len(data) > MAX_SPEC_BYTES:
        raise SpecError(Problem("", f"A spec may be at most {MAX_SPEC_BYTES // 1024} KiB long."))
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Composer, yaml.Constructor = _TabsAsSpaces, _BoundedComposer, _JsonValues
    try:
        return yaml.load(data)
    except MarkedYAMLError as error:
        raise SpecError(Problem("", _explained(error, data))) from None
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        message = f"The spec is not plain text near line {line}. Save it as UTF-8."
        raise SpecError(Problem("", message)) from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        raise SpecError(Problem("", "The spec is neither JSON nor YAML.")) from None


def _explained(error: MarkedYAMLError, data: bytes) -> str:
    mark = error.problem_mark or error.context_mark
    cause = ", ".join(str(part)[:200] for part in (error.context, error.problem) if part)
    mends = "".join(f" {mend}" for sign, mend in _MENDS.items() if re.search(sign, data))
    place = f"line {mark.line + 1}, column {mark.column + 1}"
    return f"The spec cannot be read at {place}: {cause}.{mends}"
