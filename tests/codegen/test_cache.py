import os
from pathlib import Path

import pytest

from treadle.codegen import cache
from treadle.codegen.target import target_named

TARGET = target_named("cpu:x86-64-v3")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))


def fetch(key, contents, target=TARGET):
    return cache.cached(key, target, lambda: contents)


def entries():
    return list(Path(cache.directory()).glob("*/*"))


def test_an_entry_belongs_to_its_key_target_and_compiler(monkeypatch):
    assert [fetch("a", b"1"), fetch("a", b"2"), fetch("b", b"3")] == [b"1", b"1", b"3"]
    assert fetch("a", b"4", TARGET._replace(features=TARGET.features - {"fma"})) == b"4"
    monkeypatch.setattr(cache, "_compiler", lambda: "another")
    assert fetch("a", b"5") == b"5"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(damage):
    fetch("a", b"first")
    [entry] = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch("a", b"second"), fetch("a", b"third")] == [b"second"] * 2


def test_an_unusable_folder_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "file"))
    assert [fetch("a", b"1"), fetch("a", b"2")] == [b"1", b"2"]


def test_a_full_disk_leaves_nothing_behind(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert (fetch("a", b"1"), entries()) == (b"1", [])


def test_the_folder_is_private_or_unused():
    fetch("a", b"1")
    assert os.stat(cache.directory()).st_mode & 0o777 == 0o700
    os.chmod(cache.directory(), 0o777)
    assert fetch("a", b"2") == b"2"


def test_the_size_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 256 * 250)
    for key in range(1000):
        fetch(str(key), bytes(100))
    assert cache.LIMIT / 2 < sum(entry.stat().st_size for entry in entries()) <= cache.LIMIT
