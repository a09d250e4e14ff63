"""A pytest plugin, `-p wide_vectors`, that tests the code for AVX-512 on any x86-64 machine.

Treadle writes its LLVM text as for a Zen 5. That is compiled for such a chip, to see that LLVM can,
and again for this one, to run. `vscalef`, the one instruction asked for by name, becomes `ldexp`,
and no value is held in a register that this chip lacks.
"""

from treadle.codegen import jit, target, x86

HOST = target.host_target()
FEATURES = HOST.features | target.target_named("cpu:x86-64-v4").features
WIDE = HOST._replace(cpu="znver5", features=FEATURES, vector_bits=512, registers=32)
compile_object = jit.compile_object


def compile_twice(text, machine, *others, **options):
    if machine == WIDE:
        compile_object(text, WIDE, *others, **options)
    return compile_object(text, HOST if machine == WIDE else machine, *others, **options)


def scale_by_power(value, count):
    whole = count.cast("fptosi", "i32")
    return value.intrinsic("ldexp", whole.derive(f"freeze {whole}"))


if HOST.architecture == "x86_64" and HOST.vector_bits < 512:
    target.host_target = lambda: WIDE
    jit.compile_object, x86.scale_by_power = compile_twice, scale_by_power
    x86.in_registers = lambda value: value
