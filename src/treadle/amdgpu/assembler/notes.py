"""The `.amdgpu_metadata` block: YAML in, the MessagePack that LLVM would write out.

The block is read from libyaml's events, which is several times faster than loading it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgpack
import yaml

from treadle.amdgpu.assembler.indentation import indented
from treadle.amdgpu.assembler.lines import limit_error, metadata_error, text_of
from treadle.amdgpu.objects.metadata import (
    ARGUMENT_KEYS,
    BOOLEANS,
    KERNEL_KEYS,
    MAX_NESTING,
    ROOT_KEYS,
    Path,
)
from treadle.support.source import Span

_STRINGS = {key for key, type in (ROOT_KEYS | KERNEL_KEYS | ARGUMENT_KEYS).items() if type is str}
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,16}|0b[01]{1,64}|(0[0-7]{0,22})|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


class Metadata:
    """`document` has its keys sorted, as LLVM's has."""

    def __init__(self, opening: Span, lines: list[Span]) -> None:
        self.opening = opening
        self._lines = [line for line in lines if text_of(line) not in ("---", "...")]
        self._rows: dict[Path, int] = {}
        try:
            events: Iterator[Any] = yaml.parse(indented(self._lines), yaml.CBaseLoader)
            nodes = (event for event in events if isinstance(event, yaml.NodeEvent))
            first = next(nodes, None)
            self.document: Any = first and self._node(first, events, ())
            for extra in nodes:
                raise metadata_error("the metadata has a second document", self._line(extra))
        except yaml.MarkedYAMLError as error:
            line = self._at(error.problem_mark.line if error.problem_mark else 0)
            message = f"the metadata is not YAML: {error.problem}; check this line's indentation"
            raise metadata_error(message, line) from None
        except yaml.YAMLError:
            raise metadata_error("the metadata has a control character", opening) from None

    def span(self, *path: str | int) -> Span:
        """The line of a key or a list item."""
        return self._at(self._rows[path]) if path else self.opening

    def packed(self) -> bytes:
        return bytes(msgpack.packb(self.document))

    def _at(self, row: int) -> Span:
        return self._lines[min(row, len(self._lines) - 1)]

    def _line(self, event: Any) -> Span:
        return self._at(event.start_mark.line)

    def _node(self, event: Any, events: Iterator[Any], path: Path) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            return self._scalar(event, path)
        if kind is yaml.AliasEvent:
            raise metadata_error("YAML aliases are not supported; write it out", self._line(event))
        if len(path) > MAX_NESTING:
            message = f"the metadata nests deeper than the limit of {MAX_NESTING}"
            raise limit_error(message, self._line(event))
        is_list = kind is yaml.SequenceStartEvent
        items: dict[Any, Any] = {}
        for item in events:
            if isinstance(item, yaml.CollectionEndEvent):
                break
            key = len(items) if is_list else getattr(item, "value", None)
            if key is None or key in items:
                problem = "a key must be text" if key is None else f"{key} is given twice"
                raise metadata_error(problem, self._line(item))
            self._rows[inner := (*path, key)] = item.start_mark.line
            items[key] = self._node(item if is_list else next(events), events, inner)
        return list(items.values()) if is_list else dict(sorted(items.items()))

    def _scalar(self, event: Any, path: Path) -> Any:
        text, tag = event.value, (event.tag or "").rpartition(":")[2].lstrip("!")
        if not text and not event.style and not tag:
            message = f"{path[-1] if path else 'this'} has no value; indent what belongs to it"
            raise metadata_error(message, self.span(*path))
        if tag == "str" or event.style or (path and path[-1] in _STRINGS):
            return text
        if tag in ("nil", "null"):
            return None
        if match := _INTEGER.fullmatch(text):
            number = int(text, 8 if match[1] else 0)
            if -(2**63) <= number < 2**64:
                return number
        if _FLOAT.fullmatch(text) or tag == "float":
            with suppress(ValueError):
                return float(text)
        return BOOLEANS.get(text, text)
