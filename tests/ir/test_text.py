"""The text machinery serves a language that shares nothing with Loom."""

import pytest

from treadle.ir.core import Type
from treadle.ir.formats import Notation
from treadle.ir.lexer import token_pattern
from treadle.ir.literals import float_text, read_number
from treadle.ir.parser import Parser
from treadle.ir.printer import Printer
from treadle.ir.table import Table, row
from treadle.ir.verifier import Verifier
from treadle.support.errors import SourceError
from treadle.support.source import Source


class Register(Type):
    def __str__(self):
        return "register"


REGISTER = Register()
TABLE = Table({})
for kind in (
    row("toy.routine", " @symbol$arguments(0) $region(0)", ""),
    row("toy.add", "(?<$flags(carry|wide)>?) %a, %b(? if %guard?) {stall?:int} => register", ""),
    row("toy.jump", " ^to", "", effect="terminator"),
    row("toy.exit", "(? %values...?)", "", effect="terminator"),
):
    TABLE[kind.name] = kind
NOTATION = Notation(TABLE, {"register": REGISTER}, {}, {})


class ToyParser(Parser):
    table, notation, pattern = TABLE, NOTATION, token_pattern()

    def type(self):
        self.expect("register")
        return REGISTER


class ToyPrinter(Printer):
    notation = NOTATION


TEXT = """\
toy.routine @twice(%x: register) {
  %y = toy.add<carry|wide> %x, %x if %x {stall = 2}
  toy.jump ^out
^out:
  toy.exit %y, %x
}
"""


def test_formats_drive_both_directions():
    module = ToyParser(Source("toy", TEXT.replace("carry|wide", "wide | carry"))).module()
    Verifier(module).run()
    assert ToyPrinter().module(module) == TEXT
    (x,) = module.ops[0].regions[0].entry.args
    add = module.ops[0].regions[0].entry.ops[0]
    assert add.operands == [x, x]
    assert add.attrs == {"flags": ("carry", "wide"), "guard": x, "stall": 2}


def test_a_use_before_its_definition_in_built_ir_is_found():
    module = ToyParser(Source("toy", TEXT)).module()
    add = module.ops[0].regions[0].entry.ops[0]
    add.operands[0] = add.result
    with pytest.raises(SourceError, match="DOMINANCE/001"):
        Verifier(module).run()


@pytest.mark.parametrize(
    ("text", "number"),
    [("007", 7), ("-0x10", -16), ("0x1.8p1", 3.0), ("1E5", 1e5), ("-inf", float("-inf"))],
)
def test_numbers(text, number):
    assert read_number(text) == number
    assert isinstance(read_number(text), float) == isinstance(number, float)


@pytest.mark.parametrize("text", ["1.", "1_0", "0x", "1e", str(2**63), "9" * 5000, "0x1p99999"])
def test_what_is_not_a_number(text):
    assert read_number(text) is None


def test_floats_that_compare_alike_are_spelled_apart():
    nan = float("nan")
    assert [float_text(x) for x in (0.0, -0.0, nan, -nan)] == ["0.0", "-0.0", "nan", "-nan"]
