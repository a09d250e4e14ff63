"""The `func`, `template`, `config`, `global` and `command` dialects: what has a name in a file."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import ABIS, PUBLIC, RETAIN, RETURNED, TARGET, WHERE

_EFFECTS = "(? $purity:pure?)(? $temperature:hot|cold?)"
_TRAITS = f"(? $cc:host|device|initializer|deinitializer?){_EFFECTS}"
_INLINE = "(? $inline_policy:inline|noinline?)"
_ABI = (
    f"(? abi($abi:{ABIS}(?, $abi_attrs:dict?))?)"
    "(? export($export_symbol:string(?, $export_attrs:dict?))?)"
)
_SIGNATURE = f" @symbol$arguments(0)$returns{WHERE}"
_FUNCTION = f"{_TRAITS}{_INLINE}{TARGET}{_ABI}{_SIGNATURE}"
_FAMILY = f"{PUBLIC}{RETAIN}{_TRAITS}{TARGET}(? requires $requires:encodings?)"
_PROVIDER = f"<@family>{_FAMILY}(? priority($priority:int)?){_SIGNATURE}"
_CALL_TYPES = " : (T(operands))(? -> (T(results))?)"
_GLOBAL = f" @symbol : $global_type{WHERE}(? = $initializer:literal?)"
_PROGRAM = f"{PUBLIC}{RETAIN}{TARGET} @symbol$split_arguments$no_returns{WHERE}"

_SQUARE = """\
func.def inline @square(%x: f32) -> (f32) {
  %product = scalar.mulf %x, %x : f32
  func.return %product : f32
}"""
_PROVIDE = """\
template.def<@activate> requires [#target.subgroup.size<32>] priority(5) @silu(%x: f32) -> (f32) {
  %y = scalar.siluf %x : f32
  template.return %y : f32
}"""
_STEP = """\
command.program.def public @step(%n: index) launch(%data: buffer) {
  kernel.launch @clear[%n](%data) : [index](buffer)
  command.return
}"""
_GROUP = """\
command.%s {
  kernel.launch @clear[%%n](%%data) : [index](buffer)
  kernel.launch @clear[%%n](%%other) : [index](buffer)
}"""

ROWS = [
    row("func.def", f"{PUBLIC}{RETAIN}{_FUNCTION} $region(0)",
        "A function. Its body sees its arguments and nothing else.",
        _SQUARE, effect="write"),
    row("func.decl",
        f"{PUBLIC}{RETAIN}(? import($import_module:string(?, $import_symbol:string?))?){_FUNCTION}",
        "A function that is defined elsewhere. One that nothing reaches needs no definition.",
        "func.decl @lookup(%key: i32) -> (f32)", effect="write"),
    row("func.call", f"{_EFFECTS}{_INLINE} @callee(%operands...){_CALL_TYPES}",
        "Calls a function.",
        "%r = func.call @shrink(%x) : (f32) -> (f32)", effect="write"),
    row("func.return", RETURNED,
        "Ends a function with its results.",
        _SQUARE, effect="terminator"),
    row("func.location", " $nodes:encodings : T(result)",
        "A source position, as a buffer of data.",
        "%here = func.location [#func.location.unknown<>] : buffer"),
    row("template.decl", f"{_FAMILY}{_SIGNATURE}",
        "The signature that the providers of a family share.",
        "template.decl @normalize(%x: f32) -> (f32)", effect="write"),
    row("template.def", f"{_PROVIDER} $region(0)",
        "A provider for a family. It is eligible where its target fits and its `requires` and "
        "`where` are proven.",
        _PROVIDE, effect="write"),
    row("template.ukernel", _PROVIDER,
        "A provider whose code comes from outside Loom.",
        "template.ukernel<@activate> @native(%x: f32) -> (f32)", effect="write"),
    row("template.apply", f"<@family>(%operands...){_EFFECTS}{_CALL_TYPES}",
        "Inlines the eligible provider of highest priority. A tie is an error.",
        "%r = template.apply<@activate>(%x) : (f32) -> (f32)", effect="write"),
    row("template.call", f"{_EFFECTS} @callee(%operands...){_CALL_TYPES}",
        "Calls one provider by its name.",
        "%r = template.call @relu(%x) : (f32) -> (f32)", effect="write"),
    row("template.return", RETURNED,
        "Ends a provider with its results.",
        _PROVIDE, effect="terminator"),
    row("config.decl", f" @symbol : $config_type{WHERE}",
        "A compile-time value that `--config` or `--config-file` gives, within its `where`.",
        "config.decl @model.heads : %value: index where [range(%value, 1, 64)]", effect="write"),
    row("config.def", f" @symbol = $value:literal : $config_type{WHERE}",
        "A compile-time value that the file gives.",
        "config.def @model.layers = 32 : index", effect="write"),
    row("config.get", " @config : T(result)",
        "A config value, which is a constant by the time that code is made.",
        "%width = config.get @model.width : index"),
    row("global.constant", _GLOBAL,
        "A value of the module that does not change once it is set.",
        "global.constant @epsilon : f32 = 0.5", effect="write"),
    row("global.variable", _GLOBAL,
        "A value of the module that `global.store` may change.",
        "global.variable @steps : i32 = 0", effect="write"),
    row("global.rodata.def",
        " @symbol =(? align($alignment:int)?)(? conflicts($bank_conflicts:symbols)?)"
        " $contents:bytes",
        "Read-only bytes, which `global.load` gives as a buffer.",
        'global.rodata.def @squares = align(4) bytes("00010409")', effect="write"),
    row("global.rodata.decl", " @symbol",
        "Read-only bytes that are defined elsewhere.",
        "global.rodata.decl @weights", effect="write"),
    row("global.load", " @global : $loaded_type",
        "The value of a global.",
        "%count = global.load @calls : i32", effect="read"),
    row("global.store", " %value, @global : T(value)",
        "Sets a global.",
        "global.store %a, @calls : i32", effect="write"),
    row("command.program.def", f"{_PROGRAM} $region(0)",
        "A graph of launches. The first arguments are fixed when it is planned, and the second "
        "list holds buffers.",
        _STEP, effect="write"),
    row("command.program.decl", _PROGRAM,
        "A command program that is defined elsewhere.",
        "command.program.decl @decode(%n: index) launch(%data: buffer)", effect="write"),
    row("command.program.launch",
        " @callee(?[%specializations...]?)(%bindings...) : (?[T(specializations)]?)(T(bindings))",
        "Runs another command program as part of this one.",
        "command.program.launch @layer[%n](%data) : [index](buffer)", effect="write"),
    row("command.return", "",
        "Ends a command program.",
        _STEP, effect="terminator"),
    row("command.yield", "",
        "Ends a group of commands. The text leaves it out.",
        _GROUP % "serial", effect="terminator"),
    row("command.serial", " $region(0, command.yield)",
        "Commands that run one after another.",
        _GROUP % "serial", effect="write"),
    row("command.concurrent", " $region(0, command.yield)",
        "Commands that may run in any order. All have ended before the next one starts.",
        _GROUP % "concurrent", effect="write"),
    row("command.parameter", " %source, $pattern:string(?[%substitutions...]?) : T(result)",
        "A view of a named weight. Each `{}` in the name takes an index, in decimal.",
        '%bias = command.parameter %data, "block.{}.bias"[%n] : view<64xf32>'),
]  # fmt: skip
