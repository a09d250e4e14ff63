"""The `pass` and `sanitizer` dialects, which steer and instrument upstream's compiler."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import ASSUME, ELEMENT, ORDERINGS, SCOPES, SPACE, TILE_SHAPE

_BODY = " $region(0, pass.yield)"
_ACCESS = f"<$kind:read|write|read_write> {ELEMENT}"


def _pipeline(*lines: str) -> str:
    return "\n  ".join(["pass.pipeline<module> @tidy pipeline {", *lines]) + "\n}"


ROWS = [
    row("pass.pipeline", "<$anchor:module|func> @symbol $steps",
        "A list of compiler passes. Treadle reads and prints it, in the short form of these "
        "examples, but runs its own passes.",
        _pipeline("symbol-dce"), effect="write"),
    row("pass.for", f"<$anchor:module|func>{_BODY}",
        "Applies its steps to each function.",
        _pipeline("for func {", "  cse", "}"), effect="write"),
    row("pass.where", f"<$predicate:word>$settings{_BODY}",
        "Applies its steps where a predicate holds.",
        _pipeline('where name(value = "main") {', "  cse", "}"), effect="write"),
    row("pass.repeat", f"<$mode:fixed|until_converged>$settings(count, max_iterations){_BODY}",
        "Applies its steps a number of times, or until they change nothing.",
        _pipeline("repeat fixed(count = 2) {", "  cse", "}"), effect="write"),
    row("pass.if_changed", _BODY,
        "Applies its steps if the step before changed the program.",
        _pipeline("cse", "if changed {", "  dce", "}"), effect="write"),
    row("pass.call", " @callee",
        "Applies another pipeline.",
        _pipeline("call @cleanup"), effect="write"),
    row("pass.run", "<$key:word>(? $attrs:dict?)",
        "Applies one pass, with its options.",
        _pipeline("canonicalize(max-iterations = 4)"), effect="write"),
    row("pass.fail", " $message:string",
        "Stops the pipeline with an error.",
        _pipeline('fail "not lowered"'), effect="write"),
    row("pass.halt", " $message:string",
        "Stops the pipeline so that the program can be looked at.",
        _pipeline('halt "look here"'), effect="write"),
    row("pass.yield", "",
        "Ends a list of steps. The text leaves it out.",
        _pipeline("cse"), effect="terminator"),
    row("sanitizer.assert.value", ASSUME,
        "Gives its operands back, after checking the predicates.",
        "%small = sanitizer.assert.value %a [range(%a, 0, 255)] : i32", effect="write"),
    row("sanitizer.assert.op", " %values... $predicates:predicates : T(values)",
        "Checks what an op needs of its operands.",
        "sanitizer.assert.op %a [ne(%a, 0)] : i32", effect="write"),
    row("sanitizer.assert.layout", " %view : T(view) -> T(result)",
        "A checked `view.refine`.",
        "%sized = sanitizer.assert.layout %row : view<64xf32> -> view<64xf32>", effect="write"),
    row("sanitizer.assert.access", f"{_ACCESS} {{static_extents?:ints}} : T(view)",
        "Checks that an element, or a box of them, may be accessed.",
        "sanitizer.assert.access<read> %row[%i] : view<64xf32>", effect="write"),
    row("sanitizer.assert.accesses",
        f"{_ACCESS} {{static_extents:ints, static_strides:ints, static_count:int}} : T(view)",
        "Checks a run of evenly spaced accesses.",
        "sanitizer.assert.accesses<read> %row[%i] {static_count = 4, static_extents = [2], "
        "static_strides = [8]} : view<64xf32>", effect="write"),
    row("sanitizer.race.access",
        f"{_ACCESS} {{atomic?:bool, ordering?:{ORDERINGS}, scope?:{SCOPES}}} : T(view)",
        "Tells a race detector of an access.",
        "sanitizer.race.access<write> %row[%i] : view<64xf32>", effect="write"),
    row("sanitizer.race.fragment_access",
        f"<$kind:read|write> %fragment, {ELEMENT} {TILE_SHAPE} {{role:lhs|rhs|init|result}}"
        " : T(fragment), T(view)",
        "Tells a race detector of a matrix fragment's load or store.",
        "sanitizer.race.fragment_access<read> %halves, %tile[0, 0] shape [%m, %k] {role = lhs}"
        " : vector<16xf16>, view<16x16xf16>", effect="write"),
    row("sanitizer.race.sync", f"{SPACE} scope($scope:{SCOPES}) ordering($ordering:{ORDERINGS})",
        "Tells a race detector of a barrier.",
        "sanitizer.race.sync<workgroup> scope(workgroup) ordering(acq_rel)", effect="write"),
]  # fmt: skip
