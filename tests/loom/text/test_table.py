"""Every row of the op table: its example, its place in the reference, and damaged copies of it."""

import random
import re
import runpy
from pathlib import Path

import pytest

from treadle.ir.lexer import is_word
from treadle.loom.dialects import OPS
from treadle.loom.text import parse_text, to_text
from treadle.support.errors import SourceError

TOOL = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "op_reference.py"))
ROWS = [kind for kind in OPS.rows() if kind.format is not None]
EXAMPLES = {kind.name: TOOL["whole_example"](kind) for kind in ROWS if kind.example}
PIECES = [re.findall(r"\s*(?:->|[%@^#\w.-]+|\"[^\"]*\"|\S)", text) for text in EXAMPLES.values()]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_verifies_and_is_canonical(name):
    module = parse_text(EXAMPLES[name])
    assert name in {op.name for top in module.ops for op in top.walk()}
    assert to_text(module) == EXAMPLES[name]


def test_every_row_has_a_doc_a_rule_and_an_example():
    for text in EXAMPLES.values():
        parse_text(text)  # Loads the rules of each dialect.
    for kind in ROWS:
        assert kind.doc.endswith("."), kind
        assert kind.verify is not None, kind
        assert kind.example or kind.lanewise, kind


def test_the_reference_page_is_current():
    assert TOOL["PAGE"].read_text(encoding="utf-8") == TOOL["page"](), "run tools/op_reference.py"


def test_a_comment_survives_between_any_two_tokens():
    rng = random.Random(1)
    for pieces in PIECES:
        places = [at for at, piece in enumerate(pieces) if piece[0].isspace()]
        marked = list(pieces)
        for at in rng.sample(places, min(6, len(places))):
            marked[at] = rng.choice(" \n") + f"// note {at}\n{marked[at]}"
        text = "".join(marked)
        result = to_text(parse_text(text))
        assert sorted(re.findall("// .*", result)) == sorted(re.findall("// .*", text))
        assert to_text(parse_text(result)) == result


def test_damaged_text_gives_a_located_error_or_a_stable_result():
    rng = random.Random(2)
    spare = sorted({piece for pieces in PIECES for piece in pieces} | {"\0", '"', "é", "1e", " %"})

    def class_of(piece):
        return "word" if is_word(piece.strip()) else piece.strip()[:1].strip("0123456789")

    alike = {}
    for piece in spare:
        alike.setdefault(class_of(piece), []).append(piece)
    outcomes = set()
    for _ in range(6000):
        pieces = list(rng.choice(PIECES))
        at = rng.randrange(len(pieces))
        swap = rng.choice(alike[class_of(pieces[at])])
        pieces[at : at + rng.choice([0, 1, 1, 1, 3, 999])] = rng.choice([[], [swap], [swap]])
        pieces[at:at] = [rng.choice(spare)] * (rng.random() < 0.2)
        try:
            result = to_text(parse_text("".join(pieces), "damaged"))
        except SourceError as error:
            assert re.match(r"damaged:\d+:\d+: error: ", str(error))
            outcomes.add(error.code.partition("/")[0])
        else:
            assert to_text(parse_text(result)) == result
            outcomes.add("valid")
    assert outcomes >= {"valid", "PARSE", "TYPE", "STRUCTURE", "SYMBOL"}
