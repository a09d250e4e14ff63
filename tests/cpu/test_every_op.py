"""Every op that runs gives the same results on `cpu` as on `reference`; the rest are refused."""

import re
from functools import cache, partial

import op_cases
import pytest
from op_cases import FLOATS, INTEGERS, REFUSED, SIZES, TYPES
from op_trials import Setting, Trial
from sketches import sketch

from treadle.devices import device_named
from treadle.ir.core import Op
from treadle.loom.dialects import OPS
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text
from treadle.loom.types import INDEX
from treadle.support.errors import Unsupported

# Workgroups of odd sizes end in a partial subgroup.
SETTINGS = {
    "varying": Setting(14, 45),
    "short": Setting(48, 13),
    "uniform": Setting(480, 3, uniform="abc"),
    "mixed": Setting(40, 27, uniform="bc"),
    "whole": Setting(8, 64, guard=None),
    "wide": Setting(8, 77, lanes=64),
    "exits": Setting(14, 45, guard="exit"),
    "wide exits": Setting(8, 77, guard="exit", lanes=64),
    "wide whole": Setting(4, 128, guard=None, lanes=64),
}
SCALAR, VECTOR = ("scalar.", "index."), ("vector.",)


def _suites():
    """A name, a function that gives cases, and the settings to try them in."""
    for number, t in enumerate(TYPES):

        def settings(rare, common, t=t, number=number):
            """Compiling takes the time, so most types take turns at the settings in `rare`."""
            return common if t in ("f32", "i32") else [rare[number % len(rare)]]

        few, many = ["short", "uniform"], ["varying", "uniform"]
        scalar = [*many, "mixed"] if t == "i32" else few
        yield f"scalar {t}", partial(op_cases.lanewise, SCALAR, t), scalar
        yield f"vector {t}", partial(op_cases.lanewise, VECTOR, t), settings(few, few)
        yield f"values {t}", partial(op_cases.values, t), settings(few[::-1], few)
        if t in INTEGERS + FLOATS:
            if t != "i1":
                yield f"atomics {t}", partial(op_cases.atomics, t), settings(["short"], few)
            lanes = settings(["varying", "wide"], ["varying", "wide", "uniform"])
            yield f"subgroup {t}", partial(op_cases.subgroup, t), lanes
            lanes = settings(["wide exits", "exits"], ["exits", "wide whole"])
            yield f"workgroup {t}", partial(op_cases.workgroup, t), lanes
    for t in SIZES:
        more = ["uniform", "whole"] * (t in ("i8", "i32"))
        yield f"accesses {t}", partial(op_cases.accesses, t), ["varying", *more]
    everywhere = ["varying", "uniform", "mixed", "whole", "wide"]
    yield "packed dots", op_cases.packed_dots, everywhere[:3]
    yield "buffers", op_cases.buffers, everywhere[:4]
    yield "control", op_cases.control, everywhere
    yield "subgroup votes", partial(op_cases.votes, "subgroup"), everywhere
    yield "workgroup votes", partial(op_cases.votes, "workgroup"), ["exits", "wide exits", "whole"]
    yield "barriers", op_cases.barriers, ["exits", "wide exits", "whole"]
    yield "matrices 32", partial(op_cases.matrices, 32), ["whole"]
    yield "matrices 64", partial(op_cases.matrices, 64), ["wide whole"]


SUITES = {name: (source, settings) for name, source, settings in _suites()}


# Compiling takes the time. These suites have every op, so `make test` tries them in their first
# setting, and `make conformance` the other types and settings.
QUICK = [
    name
    for name in SUITES
    if name.split()[-1] not in TYPES
    or name.split()[-1] in ("i32", "f32")
    or name in ("scalar index", "scalar bf16", "values f16")
]


def _trials():
    for suite, (_, settings) in SUITES.items():
        for setting in settings:
            quick = suite in QUICK and setting == settings[0]
            yield pytest.param(suite, setting, marks=() if quick else pytest.mark.conformance)


@cache
def cases_of(suite):
    return list(SUITES[suite][0]())


@pytest.mark.parametrize(("suite", "setting"), list(_trials()))
def test_the_devices_agree(suite, setting, tmp_path):
    assert cases_of(suite)
    differences = Trial(cases_of(suite), SETTINGS[setting]).differences(tmp_path)
    assert not differences, "\n".join(differences)


def test_every_row_is_tried_or_refused():
    frame = Trial([], SETTINGS["exits"]).source
    texts = [case.text + "\n" + case.support for suite in QUICK for case in cases_of(suite)]
    assert not op_cases.runnable_rows() - op_cases.rows_in("\n".join([frame, *texts]))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", REFUSED)
def test_an_op_that_cannot_run_is_named(name, device):
    kernel = specialize(parse_text(sketch("", "%n: index")), "k")
    operands = kernel.body.args * len(OPS[name].positions)
    kernel.body.ops.insert(0, Op(OPS[name], operands, [INDEX], span=kernel.op.span))
    with pytest.raises(Unsupported, match=re.escape(name)):
        device_named(device).compile(kernel)(1)
