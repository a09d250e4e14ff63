import random
import runpy
import shutil
import zlib
from pathlib import Path

import msgpack
import pytest
from commands import SCALE, run, spawn
from witnesses import published_library

from treadle import Error
from treadle.ir.core import Value
from treadle.loom.bytecode.container import MAGIC, seal, section
from treadle.loom.bytecode.writer import to_bytecode
from treadle.loom.dialects import OPS
from treadle.loom.text import decode, parse_text, read, to_text
from treadle.loom.text.syntax import NOTATION
from treadle.loom.types import INDEX, Predicate

HERE = Path(__file__).parent
STORED = (HERE / "version1.loombc").read_bytes()
TEXT = (HERE / "version1.loom").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.loom").write_text(SCALE)
    shutil.copy(HERE / "version1.loombc", "old.loombc")


def places(module):
    return [(str(op.span), op.span.excerpt()) for top in module.ops for op in top.walk()]


def assert_round_trip(module):
    data = to_bytecode(module)
    again = decode(data, "stored")
    assert to_text(again) == to_text(module)
    assert places(again) == places(module)
    assert to_bytecode(again) == data


def refusal(data):
    with pytest.raises(Error) as caught:
        decode(data, "a.loombc")
    assert str(caught.value).startswith("a.loombc: error: ")
    assert "\n" not in str(caught.value)
    return str(caught.value)


def edited(change):
    body = msgpack.unpackb(section(STORED, "", 1))
    change(body)
    return seal(section(STORED, "", 0), msgpack.packb(body))


def test_version_1_opens_whole_and_runs():
    module = read("old.loombc")
    assert to_text(module) == TEXT
    assert places(module) == places(parse_text(TEXT, "version1.loom"))
    report = run("iree-test-loom old.loombc --device=reference").json
    assert (report["sample_count"], report["failed_sample_count"]) == (2, 0)


def test_every_op_and_field_of_version_1_still_has_its_name():
    """To rename one, first teach the reader the old name."""
    for line in (HERE / "version1_fields.txt").read_text().splitlines()[1:]:
        names, _, fields = line.partition(":")
        for kind in map(OPS.__getitem__, names.split()):
            assert {*fields.split()} <= {*kind.positions, *NOTATION[kind].fields}, kind


def test_operands_are_found_by_name_not_by_position():
    def swap(body):
        number = [name for name, _, _ in body["forms"]].index("scalar.mulf")
        body["forms"][number][1].reverse()
        [op] = [op for op in body["symbols"][4][3][7][0][0][5] if op[0] == number]
        op[5].reverse()

    assert to_text(decode(edited(swap), "a.loombc")) == TEXT


def test_every_op_goes_there_and_back():
    example = runpy.run_path(str(HERE.parents[2] / "tools" / "op_reference.py"))["whole_example"]
    for kind in OPS.rows():
        if kind.format is not None and kind.example:
            assert_round_trip(parse_text(example(kind)))
    assert_round_trip(parse_text(TEXT))
    assert_round_trip(parse_text(""))


@pytest.mark.conformance
def test_the_published_files_go_there_and_back():
    paths = sorted(published_library().rglob("*.loom"))
    assert len(paths) == 56
    for path in paths:
        assert_round_trip(read(path))


def test_any_cut_or_changed_byte_gets_one_line():
    for at in range(len(STORED)):
        refusal(STORED[:at])
        refusal(STORED[:at] + bytes([STORED[at] ^ 1 << at % 8]) + STORED[at + 1 :])
    assert f"its header says {len(STORED)}" in refusal(STORED + b"\n")


def test_wrong_contents_under_a_right_checksum_give_no_traceback():
    generator, body, refused = random.Random(5), section(STORED, "", 1), 0
    for _ in range(300):
        changed = bytearray(body)
        changed[generator.randrange(len(TEXT), len(body))] = generator.randrange(128)
        try:
            decode(seal(section(STORED, "", 0), bytes(changed)), "a.loombc")
        except Error as error:
            refused += bool(str(error))
    assert refused > 100


@pytest.mark.parametrize("wrong", [1.5, -1, 2**64 - 1])
def test_a_place_outside_its_source_is_refused(wrong):
    def move(body):
        body["symbols"][4][3][2] = wrong

    assert "do not follow the format" in refusal(edited(move))


@pytest.mark.parametrize("wrong", [b"x", ["word", b"x"], {"a": 1}, msgpack.ExtType(1, b"x")])
def test_an_attribute_of_no_known_kind_is_refused(wrong):
    def replace(body):
        form, *_, attributes, _ = body["symbols"][4][3]
        attributes[body["forms"][form][2].index("symbol")] = wrong

    assert "do not follow the format" in refusal(edited(replace))


def test_a_later_version_or_op_and_upstreams_bytecode_are_named():
    rest = (2).to_bytes(4, "little") + STORED[16:]
    assert "version 2" in refusal(MAGIC + zlib.crc32(rest).to_bytes(4, "little") + rest)
    assert "no op 'func.later'" in refusal(
        edited(lambda b: b["forms"].append(["func.later", [], []]))
    )
    assert "use the .loom text" in refusal(b"LOOM\x27\x00\x01\x00" + bytes(24))


@pytest.mark.parametrize("tool", ["format", "test", "bench", "compile", "link", "lint"])
def test_every_tool_reads_it_and_refuses_upstreams(tool):
    flags = {"bench": "--dry-run", "compile": "--stage=loom", "test": "--device=reference"}
    shutil.copy("old.loombc", "misnamed.loom")
    assert run(f"treadle {tool} misnamed.loom {flags.get(tool, '')}").status == 0
    Path("theirs.loom").write_bytes(b"LOOM\x27\x00\xff")
    outcome = run(f"treadle {tool} theirs.loom")
    assert outcome.status != 0
    assert "upstream Loom's bytecode" in outcome.err


def test_format_converts():
    data = run("loom-format scale.loom --to=bc").data
    assert run("loom-format scale.loom --output=scale.loombc").status == 0
    assert Path("scale.loombc").read_bytes() == data
    assert run("loom-format scale.loombc --from=bytecode").out == SCALE
    assert spawn("loom-format --to=bc", SCALE).data.startswith(MAGIC)
    assert run("treadle format scale.loombc --json").json["files"][0]["state"] == "converted"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("scale.loom --from=bc", 1, "not Treadle's bytecode"),
        ("old.loombc --from=text", 1, "found bytecode, wanted text"),
        ("old.loombc --in-place", 1, "are for text"),
        ("scale.loom --in-place --to=bc", 2, "are for text"),
        ("scale.loom --to=bc --output=scale.loom", 2, "is an input"),
    ],
)
def test_format_refuses_the_wrong_form_and_loses_nothing(words, status, message):
    outcome = run(f"loom-format {words}")
    assert (outcome.status, message in outcome.err) == (status, True)
    assert (Path("scale.loom").read_text(), Path("old.loombc").read_bytes()) == (SCALE, STORED)


def test_lint_names_the_authors_line():
    Path("worded.loom").write_text(SCALE.replace("%c1", "%one"))
    run("loom-format worded.loom --output=worded.loombc")
    assert run("loom-lint worded.loombc") == run("loom-lint worded.loom")
    assert run("loom-lint worded.loombc").err.startswith("worded.loom:3:3: ")


def first(module, name):
    return next(op for top in module.ops for op in top.walk() if op.name == name)


@pytest.mark.parametrize(
    ("name", "attribute", "value"),
    [
        ("scalar.mulf", "flags", 2),
        ("scalar.mulf", "flags", ("quick",)),
        ("view.load", "indices", (0, "three")),
        ("check.param.choice", "values", (1, "nine")),
        ("config.decl", "predicates", ("range",)),
        ("config.decl", "predicates", (Predicate("pow2", ("n",)),)),
        ("pass.pipeline", "anchor", ()),
    ],
)
def test_an_attribute_that_no_text_could_give_is_refused(name, attribute, value):
    module = decode(STORED, "old.loombc")
    assert attribute in first(module, name).attrs
    first(module, name).attrs[attribute] = value
    assert "do not follow the format" in refusal(to_bytecode(module))


def test_a_where_cannot_name_a_value_of_the_body():
    module = decode(STORED, "old.loombc")
    kernel = first(module, "kernel.def")
    inner = next(op for op in kernel.walk() if op.results and op is not kernel)
    kernel.attrs["predicates"] = (Predicate("pow2", (inner.result,)),)
    assert "do not follow the format" in refusal(to_bytecode(module))


@pytest.mark.parametrize(
    ("name", "part"), [("config.decl", "results"), ("pass.pipeline", "regions")]
)
def test_a_missing_part_is_refused(name, part):
    module = decode(STORED, "old.loombc")
    setattr(first(module, name), part, [])
    assert "do not follow the format" in refusal(to_bytecode(module))


def test_a_branch_takes_no_arguments():
    module = decode((HERE.parents[2] / "examples/saxpy.loom").read_bytes(), "saxpy.loom")
    first(module, "scf.if").regions[0].entry.args.append(Value(INDEX))
    assert "do not follow the format" in refusal(to_bytecode(module))
