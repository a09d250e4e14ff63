"""The `scf` and `cfg` dialects: structured control flow, and branches between blocks."""

from treadle.ir.table import row

_GIVES = "(? -> (T(results))?)"

_FOR = """\
%sum = scf.for %at = [%i to %n step %j](%partial = %x : f32) -> (f32) {
  %next = scalar.addf %partial, %y : f32
  scf.yield %next : f32
}"""
_IF = """\
%chosen = scf.if %flag -> (f32) {
  scf.yield %x : f32
} else {
  scf.yield %y : f32
}"""
_WHILE = """\
%end = scf.while(%at = %i : index) -> (index) {
  %more = index.cmp slt, %at, %n : index
  scf.condition %more, %at : i1, index
} do(%current: index) {
  %next = index.add %current, %j : index
  scf.yield %next : index
}"""
_SWITCH = """\
%chosen = scf.switch %i -> (f32) {
  case 0 {
    scf.yield %x : f32
  }
  default {
    scf.yield %y : f32
  }
}"""
_LOOKUP = """\
%chosen = scf.lookup %i {
  0 = (%x),
  4 = (%y)
} default(%z) : f32"""
_BRANCHES = """\
func.def @either(%first: i1, %x: f32, %y: f32) -> (f32) {
  cfg.cond_br %first, ^left, ^right
^left:
  cfg.br ^join(%x: f32)
^right:
  cfg.br ^join(%y: f32)
^join(%chosen: f32):
  func.return %chosen : f32
}"""

ROWS = [
    row("scf.for",
        f" $counter = [%lower_bound to %upper_bound step %step]$carried(%inits...){_GIVES}"
        "(? pipeline(%pipeline_depth)?)$unroll"
        "(? schedule($unroll_schedule:linear|interleaved|recurrence)?) $region(0, scf.yield)",
        "Counts from the lower bound up to, but not including, the upper one, carrying values from "
        "trip to trip. `pipeline`, `unroll` and `schedule` never change the results.",
        _FOR),
    row("scf.if", f" %condition{_GIVES} $region(0, scf.yield)(? else $region(1, scf.yield)?)",
        "Runs one of two regions. `else` may be left out when there are no results.",
        _IF),
    row("scf.while", f"$carried(%inits...){_GIVES} $region(0) do(?$arguments(1)?) $region(1)",
        "Runs the first region, then the second and the first again for as long as the first one's "
        "`scf.condition` holds.",
        _WHILE),
    row("scf.condition", " %condition(?, %forwarded...?) : T(condition)(?, T(forwarded)?)",
        "Ends the first region of `scf.while`. The values go to the second region if the condition "
        "holds, and become the results if not.",
        _WHILE, effect="terminator"),
    row("scf.switch", f" %selector{_GIVES} $cases",
        "Runs the region whose key equals an `index`, or else the default. Keys must rise.",
        _SWITCH),
    row("scf.yield", "(? %values... : T(values)?)",
        "Ends a region and hands on its values. With none, it is left out, except in `scf.while`.",
        _IF, effect="terminator"),
    row("scf.select", " %condition, %true_value, %false_value : T(result)",
        "One of two whole values, by an `i1`.",
        "%chosen = scf.select %flag, %x, %y : f32"),
    row("scf.lookup", " %selector $rows : T(results)",
        "The row of values whose key equals an `index`, or else the default. Keys must rise.",
        _LOOKUP),
    row("scf.schedule.fence", "",
        "Asks a compiler not to move instructions across this point. It computes nothing.",
        "scf.schedule.fence", effect="write"),
    row("cfg.br", " ^dest$passed(%args...)",
        "Goes to a block of the same region, and gives it its arguments.",
        _BRANCHES, effect="terminator"),
    row("cfg.cond_br", " %condition, ^true_dest, ^false_dest",
        "Goes to one of two blocks, neither of which has arguments.",
        _BRANCHES, effect="terminator"),
]  # fmt: skip
