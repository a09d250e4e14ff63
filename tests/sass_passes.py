"""Small kernels from text, put through the engine, for the tests of passes."""

import re
from pathlib import Path

from cubins import Function, cubin

from treadle.sass.containers import Cubin
from treadle.sass.isa import format_instruction, instruction_set, words
from treadle.sass.passes import Config, apply_to_cubin
from treadle.sass.passes.config import Step
from treadle.sass.passes.plugins import built_in


def cubin_of(kernels, chip="sm_90", **facts):
    """`kernels` maps names to lines, which `;` or a line end parts."""
    isa = instruction_set(chip)
    codes = {name: isa.assemble(text.replace(";", "\n")) for name, text in kernels.items()}
    return cubin({name: Function(code, **facts) for name, code in codes.items()}, chip)


def lines_of(data, name="k"):
    """A kernel's instructions, without NOPs."""
    kernel = Cubin(data).kernel(name)
    decoded = map(instruction_set(kernel.chip).decode, words(kernel.code))
    return [format_instruction(x, 16 * at) for at, x in enumerate(decoded) if x.mnemonic != "NOP"]


def applying(*names):
    return Config(tuple(Step(built_in(name), applies=True) for name in names))


def after(name, text, chip="sm_90"):
    """The kernel's lines after a pass that the check must accept, or None if it is unchanged."""
    data = cubin_of({"k": text}, chip)
    patched, [outcome] = apply_to_cubin(Cubin(data), applying(name))
    assert not outcome.problem
    assert outcome.is_changed == (patched != data)
    return "; ".join(lines_of(patched)) if outcome.is_changed else None


def config_text(*names, **keys):
    rest = "".join(f"{key} = {value!r}\n" for key, value in keys.items())
    return "".join(f"[[pass]]\nname = {name!r}\n{rest}" for name in names)


def documented_plugin():
    page = Path(__file__).parents[1] / "docs" / "sass-rewriting.md"
    return re.search(r"## Plugins.*?```python\n(.*?)```", page.read_text(), re.S)[1]
