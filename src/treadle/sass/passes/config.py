"""Which passes run, in what order, on which kernels, and whether they change anything."""

from __future__ import annotations

import tomllib
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from treadle.ir.lexer import suggestion
from treadle.sass.containers.chips import chip_named, chips_meant
from treadle.sass.passes.plugins import BUILT_IN, Pass, built_in, load_plugins
from treadle.support.errors import Error
from treadle.support.files import read_source

_KEYS = ("name", "sm", "fn", "mode")
_MODES = ("report", "apply")


class Step(NamedTuple):
    """One `[[pass]]`. `chips` and `kernels` are globs."""

    work: Pass
    chips: tuple[str, ...] = ("*",)
    kernels: tuple[str, ...] = ("*",)
    applies: bool = False

    def wants_chip(self, chip: str) -> bool:
        return any(fnmatchcase(chip, glob) or chips_meant(glob, [chip]) for glob in self.chips)

    def wants(self, name: str, chip: str) -> bool:
        return self.wants_chip(chip) and any(fnmatchcase(name, glob) for glob in self.kernels)


class Config(NamedTuple):
    steps: tuple[Step, ...]

    @property
    def applies(self) -> bool:
        return any(step.applies for step in self.steps)

    def steps_for(self, name: str, chip: str) -> list[Step]:
        return [step for step in self.steps if step.wants(name, chip)]


def load_config(path: str | None, plugins: str | None = None, report_only: bool = False) -> Config:
    """With no file, every pass reports on every kernel. `plugins` is a folder."""
    loaded = {} if plugins is None else load_plugins(plugins)
    if path is None:
        return Config(tuple(map(Step, (*map(built_in, BUILT_IN), *loaded.values()))))
    source = read_source(path)
    try:
        tables = _tables(tomllib.loads(source.text))
    except (tomllib.TOMLDecodeError, _Wrong) as error:
        raise Error(f"{source.path}: error: {error}") from None
    except (RecursionError, ValueError):
        raise Error(f"{source.path}: error: a number is too long, or nesting too deep") from None
    steps = []
    for number, table in enumerate(tables, 1):
        try:
            steps.append(_step(table, loaded, report_only))
        except _Wrong as error:
            raise Error(f"{source.path}: error: in [[pass]] number {number}: {error}") from None
    return Config(tuple(steps))


class _Wrong(Exception):
    pass


def _tables(document: dict[str, Any]) -> list[dict[str, Any]]:
    for key in document:
        if key in _KEYS:
            raise _Wrong(f"{key!r} must come after a line [[pass]]")
        _one_of("table", key, ("pass",))
    tables = document.get("pass")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise _Wrong("it names no pass; start each with a line [[pass]]")
    return tables


def _step(table: dict[str, Any], plugins: dict[str, Pass], report_only: bool) -> Step:
    for key in table:
        _one_of("key", key, _KEYS)
    if "name" not in table:
        raise _Wrong("it has no name")
    name = _one_of("pass", table["name"], (*BUILT_IN, *plugins))
    work = plugins.get(name) or built_in(name)
    applies = _one_of("mode", table.get("mode", "report"), _MODES) == "apply" and not report_only
    if applies and work.reports_only:
        raise _Wrong(f'{name} only reports sites, and cannot be applied; write mode = "report"')
    return Step(work, tuple(map(_chip_glob, _globs(table, "sm"))), _globs(table, "fn"), applies)


def _one_of(what: str, found: object, known: tuple[str, ...]) -> str:
    if found not in known:
        hint = suggestion(str(found), known) or f"; there is {', '.join(known)}"
        raise _Wrong(f"unknown {what} {found!r}{hint}")
    return str(found)


def _globs(table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, "*")
    globs = value if isinstance(value, list) else [value]
    if not globs or not all(isinstance(glob, str) for glob in globs):
        raise _Wrong(f"{key} is {value!r}, but must be a list of one or more strings")
    return tuple(globs)


def _chip_glob(text: str) -> str:
    try:
        return text if set(text) & set("*?[") else chip_named(text)
    except Error as error:
        raise _Wrong(str(error).removeprefix("error: ")) from None
