"""The `encoding`, `target` and `amdgpu` dialects: how data is laid out, and what runs the code."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import ABIS

_CHIPS = (
    "gfx940|gfx941|gfx942|gfx950|gfx1100|gfx1101|gfx1102|gfx1103|gfx1150|gfx1151|gfx1152|gfx1153"
    "|gfx1170|gfx1171|gfx1172|gfx1200|gfx1201|gfx1250|gfx1250-a0|gfx1251|gfx9-4-generic"
    "|gfx11-generic|gfx12-generic|gfx12-5-generic"
)
_SPACES = ("generic", "global", "workgroup", "constant", "private", "host", "descriptor")
_NUMBERS = [
    "subgroup_size", "default_pointer_bitwidth", "index_bitwidth", "offset_bitwidth",
    "max_flat_workgroup_size", "max_flat_grid_size", "max_workgroup_storage_bytes",
    *(f"max_{what}_{axis}" for what in ("workgroup_size", "grid_size", "workgroup_count")
      for axis in "xyz"),
    *(f"memory_space_{space}" for space in _SPACES),
    "contract_feature_bits",
]  # fmt: skip
_PROPERTIES = ", ".join(f"{name}?:int" for name in _NUMBERS) + (
    ", codegen_format?:unknown|spirv|low_native|wasm|vm"
    ", artifact_format?:unknown|elf|coff|macho|spirv_binary|wasm_binary|vm_binary"
    f", abi?:{ABIS}"
    ", export_symbol?:string, linkage?:default|dso_local, contract_set_key?:string"
)

ROWS = [
    row("encoding.layout.dense", " : T(result)",
        "The row-major layout, which a view has unless it names another.",
        "%dense = encoding.layout.dense : encoding<layout>"),
    row("encoding.layout.strided", " $strides:indices : T(result)",
        "A layout with a stride for each axis, counted in elements.",
        "%columns = encoding.layout.strided [1, %n] : encoding<layout>"),
    row("encoding.define", " $spec:encoding(? $using:using?) : T(result)",
        "An encoding of some family as a value. The braces give its run-time parameters.",
        "%blocks = encoding.define #ggml.q4_k : encoding<schema>"),
    row("encoding.isa", "<$spec:encoding> %enc : T(enc) => i1",
        "Whether an encoding is exactly the given one.",
        "%is_q4 = encoding.isa<#ggml.q4_k> %schema : encoding<schema>"),
    row("encoding.matches", "$requirements:requirements %enc : T(enc) => i1",
        "Whether a schema has the given `element_format`, `payload_packing` and `affine`.",
        "%is_i8 = encoding.matches<element_format = i8> %schema : encoding<schema>"),
    row("encoding.assume.spec", " %enc, $spec:encoding : T(result)",
        "Gives an encoding back, promising that it is the given one.",
        "%known = encoding.assume.spec %schema, #ggml.q4_k : encoding<schema>"),
    row("encoding.assume.match", "$requirements:requirements %enc : T(enc) => T(enc)",
        "Gives a schema back, promising that it meets the requirements.",
        "%known = encoding.assume.match<element_format = i8> %schema : encoding<schema>"),
    row("encoding.layout.assume.dense", " %layout : T(result)",
        "Gives a layout back, promising that it is row-major.",
        "%known = encoding.layout.assume.dense %layout : encoding<layout>"),
    row("encoding.layout.assume.strided", " %layout {rank:int} : T(result)",
        "Gives a layout back, promising that it has `rank` strides.",
        "%known = encoding.layout.assume.strided %layout {rank = 2} : encoding<layout>"),
    row("amdgpu.target", f"<$kind:{_CHIPS}> @symbol {{{_PROPERTIES}, features?:features}}",
        "An AMD chip or family. A kernel that names it gets its subgroup size and fragment layout "
        "on every device.",
        "amdgpu.target<gfx11-generic> @wave64 {subgroup_size = 64}", effect="write"),
    row("target.generic", f"<$kind:reference> @symbol {{{_PROPERTIES}}}",
        "A target that is no particular chip.",
        "target.generic<reference> @portable {subgroup_size = 32}", effect="write"),
    row("target.decl", " @symbol",
        "A target that is defined elsewhere.",
        "target.decl @chip", effect="write"),
    row("target.subgroup.size", " : T(result)",
        "The target's number of lanes. Unlike `kernel.subgroup.size`, the host region may use it.",
        "%lanes = target.subgroup.size : index"),
]  # fmt: skip
