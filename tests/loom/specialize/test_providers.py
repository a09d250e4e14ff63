import pytest
from sketches import sketch

from treadle import Error
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text

APPLY = "%r = template.apply<@pick>(%x, %n) : (index, index) -> (f32)"
HEAD = """
template.decl @pick(%x: index, %n: index) -> (f32)
config.def @limit = 64 : index
amdgpu.target<gfx11-generic> @gfx11
amdgpu.target<gfx11-generic> @wave64 {subgroup_size = 64}
amdgpu.target<gfx1201> @gfx1201
"""


def provider(number, modifiers="", where=""):
    where = where and f"where [{where}]"
    return f"""
    template.def<@pick> {modifiers} @p{number}(%x: index, %n: index) -> (f32) {where} {{
      %mark = scalar.constant {number}.0 : f32
      template.return %mark : f32
    }}
    """


def chosen(providers, body=APPLY, parameters="%x: index, %n: index", chip=None, **launch):
    text = sketch(body.replace("APPLY", APPLY), parameters, **launch)
    text = HEAD + "".join(providers) + text.replace("gfx11-generic", chip or "gfx11-generic")
    ops = specialize(parse_text(text), "k").op.walk()
    return [int(op["value"]) for op in ops if op.results and op.result.name == "mark"]


LESS = "%x = index.add %a, %c0 : index\n%t = index.cmp slt, %x, %n : index\n"
BYTE = "%x = index.andi %a, %c255 : index\n"


@pytest.mark.parametrize(
    ("where", "body", "proven"),
    [
        ("mul(%x, 8), pow2(%x)", "%x = config.get @limit : index\nAPPLY", [1]),
        ("eq(%x, 65)", "%x = config.get @limit : index\nAPPLY", [0]),
        ("range(%x, 0, 191)", "%x = kernel.workitem.dispatch.id<x> : index\nAPPLY", [1]),
        ("range(%x, 0, 190)", "%x = kernel.workitem.dispatch.id<x> : index\nAPPLY", [0]),
        ("mul(%x, 4), max(%x, 504)", "%x = index.mul %lid, %c8 : index\nAPPLY", [1]),
        ("mul(%x, 3)", "%x = index.mul %a, %c3 : index\nAPPLY", [0]),  # It may wrap.
        ("min(%x, 4)", "%x = index.assume %a [gt(%a, 0), mul(%a, 4)] : index\nAPPLY", [1]),
        ("pow2(%x)", "%x = index.assume %a [pow2(%a)] : index\nAPPLY", [1]),
        ("le(%x, %n)", "%x = index.assume %a [lt(%a, %n)] : index\nAPPLY", [1]),
        ("lt(%x, %n)", LESS + "scf.if %t { APPLY } else { APPLY }\nAPPLY", [1, 0, 0]),
        ("ge(%x, %n)", LESS + "scf.if %t { APPLY } else { APPLY }", [0, 1]),
        ("ge(%x, %n)", LESS + "kernel.exit %t : i1\nAPPLY", [1]),
        ("gt(%n, %x)", LESS + "cfg.cond_br %t, ^a, ^b\n^a:\nAPPLY\ncfg.br ^b\n^b:", [1]),
        ("gt(%n, %x)", LESS + "cfg.cond_br %t, ^a, ^b\n^a:\ncfg.br ^b\n^b:\nAPPLY", [0]),
        ("lt(%x, %n)", LESS.replace("slt", "ult") + "scf.if %t { APPLY }", [0]),
        (
            "range(%x, 0, 15)",
            LESS + "%u = index.cmp ult, %x, %c16 : index\n%both = scalar.andi %t, %u : i1\n"
            "scf.if %both { APPLY } else { APPLY }",
            [1, 0],
        ),
        ("lt(%x, %n), mul(%x, 4)", "scf.for %x = [%c8 to %n step %c4] { APPLY }", [1]),
        ("ge(%x, 1)", BYTE + "scf.switch %x { case 0 { APPLY } default { APPLY } }", [0, 1]),
    ],
)
def test_what_is_proven(where, body, proven):
    providers = [provider(0), provider(1, "priority(1)", where)]
    assert chosen(providers, body, "%a: index, %n: index", groups=3, size=64) == proven


def test_the_kernels_own_where_counts():
    providers = [provider(0), provider(1, "priority(1)", "mul(%n, 4)")]
    assert chosen(providers, where="where [mul(%n, 16)]") == [1]


@pytest.mark.parametrize(
    ("chip", "lanes", "number"),
    [
        ("gfx1100", 32, 1),
        ("gfx1151", 64, 2),
        ("gfx1201", 32, 3),
        ("gfx1200", 32, 0),
        ("gfx942", 64, 4),
    ],
)
def test_targets_and_requirements(chip, lanes, number):
    providers = [
        provider(0, "priority(-1)"),
        provider(1, "target(@gfx11) priority(1)"),
        provider(2, "target(@wave64) priority(2)"),
        provider(3, "target(@gfx1201) priority(3)"),
        provider(4, "requires [#target.subgroup.size<64>]"),
    ]
    assert chosen(providers, chip=chip, lanes=lanes) == [number]


def test_a_named_provider_is_called_whatever_its_priority():
    body = "%r = template.call @p0(%x, %n) : (index, index) -> (f32)"
    assert chosen([provider(0), provider(1, "priority(1)")], body) == [0]


@pytest.mark.parametrize(
    ("providers", "phrases"),
    [
        ([], ["@k uses template @pick, which has no provider"]),
        (
            [provider(0), provider(1), provider(2, "priority(-1)")],
            ["2 providers tie at priority 0", "@p1 applies", "@p2 applies, with priority -1"],
        ),
        (
            [provider(0, where="lt(%x, 4)"), provider(1, "target(@gfx1201)")],
            ["none of its", "@p0 needs lt(%x, 4)", "@p1 is for gfx1201, not gfx11-generic"],
        ),
    ],
)
def test_errors_list_the_candidates(providers, phrases):
    with pytest.raises(Error) as caught:
        chosen(providers)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []
