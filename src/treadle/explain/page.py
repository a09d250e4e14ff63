"""An `Account` as one HTML page that needs no other file. All the user's text stays text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from treadle.explain.account import Account, Note, Roofline, Rows, Stage
from treadle.explain.chart import chart, rate
from treadle.support.source import Source, Span
from treadle.support.timing import readable

_PARAGRAPH = re.compile(r"(?<=\n\n)(?=\S)")


class _Places(dict[Span | None, str]):
    """The name of each span's first line on the page, and each source's lines that have one."""

    def __init__(self) -> None:
        super().__init__({None: ""})
        self.sources: dict[tuple[str, str], tuple[int, set[int]]] = {}

    def __missing__(self, span: Span) -> str:
        key = span.source.path, span.source.text
        number, lines = self.sources.setdefault(key, (len(self.sources), set()))
        lines.add(line := span.source.position(span.start)[0])
        self[span] = f"{number}:{line}"
        return self[span]


def page(account: Account) -> str:
    places = _Places()
    stages = "".join(_stage(stage, places) for stage in account.stages)
    notes = _notes(account.notes, places)
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        name=escape(account.name),
        target=escape(account.target),
        sources="".join(_source(Source(*key), *shown) for key, shown in places.sources.items()),
        tabs="".join(f"<button>{escape(x.title)} <b></b></button>" for x in account.stages),
        stages=stages,
        notes=notes or "<li>Nothing was fused, vectorised or left with a check.</li>",
        figures=_figures(account.resources, account.roofline),
    )


def _row(text: str, places: str, number: int | str = "") -> str:
    attribute = f' data-at="{places}"' if places else ""
    return f"<div{attribute}><i>{number}</i>{escape(text, quote=False)}</div>"


def _stage(stage: Stage, places: _Places) -> str:
    rows = (_row(x.text, places[x.span], at) for at, x in enumerate(stage.lines, 1))
    return f'<div class="code stage" hidden>{"".join(rows)}</div>'


def _source(source: Source, number: int, used: set[int]) -> str:
    rows = (
        _row(text, f"{number}:{line}" if line in used else "", line)
        for line, text in _shown(source.text, used)
    )
    return f'<h2>{escape(os.path.relpath(source.path))}</h2><div class="code">{"".join(rows)}</div>'


def _shown(text: str, used: set[int]) -> Iterator[tuple[int, str]]:
    """The lines of each top-level definition that holds one of `used`."""
    first = 1
    for paragraph in _PARAGRAPH.split(text):
        lines = list(enumerate(paragraph.rstrip("\n").split("\n"), first))
        if any(line in used for line, _ in lines):
            yield from lines
        first += paragraph.count("\n")


def _notes(notes: Sequence[Note], places: _Places) -> str:
    """Notes with the same words are shown once, in the order of the source."""
    merged: dict[tuple[str, str], set[str]] = {}
    for topic, text, spans in filter(lambda note: note.spans, notes):
        merged.setdefault((topic, text), set()).update(places[span] for span in spans)
    rows = []
    for (topic, text), found in sorted(merged.items(), key=lambda item: _order(item[1])):
        lines = ", ".join(str(line) for _, line in _order(found))
        words = re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(text))
        rows.append(
            f'<li data-at="{" ".join(sorted(found))}"><b class="{topic}">{topic}</b> {words} '
            f"<small>{'lines' if len(found) > 1 else 'line' * len(found)} {lines}</small></li>"
        )
    return "".join(rows)


def _order(places: Iterable[str]) -> list[list[int]]:
    return sorted([int(part) for part in place.split(":")] for place in places)


def _table(rows: Rows) -> str:
    cells = (f"<tr><th>{escape(name)}<td>{escape(value)}" for name, value in rows)
    return f"<table>{''.join(cells)}</table>"


def _figures(resources: Rows, roofline: Roofline | str) -> str:
    if isinstance(roofline, str):
        return _table([*resources, ("Roofline", roofline)])
    sample, seconds, operations, size, peak, bandwidth = roofline
    limit = "FMA peak" if operations / peak > size / bandwidth else "speed of a copy"
    rows = [
        *resources,
        ("Run", sample),
        ("Time", readable(seconds * 1e9)),
        ("Arithmetic", f"{rate(operations / seconds, 'FLOP')}, of {rate(peak, 'FLOP')}"),
        ("Arguments", f"{rate(size / seconds, 'B')}; a copy has {rate(bandwidth, 'B')}"),
        ("Nearer limit", f"{roofline.shortest / seconds:.0%} of the {limit}"),
    ]
    return _table(rows) + (chart(roofline) if operations and size else "")
