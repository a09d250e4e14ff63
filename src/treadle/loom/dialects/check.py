"""The `check` dialect: test cases and benchmarks that live beside their kernels."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import PUBLIC

_NAMED = "(? name($param_name:string)?) : T(result)"
_PAIR = " actual(%actual) expected(%expected)"
_CALLED = "(?[%call_parameters...]?)(%arguments...) : (?[T(call_parameters)]?)(T(arguments)) -> "

_CASE = """\
check.case public @clears {
  %n = check.param.choice values([1, 64]) name("n") : index
  %data = check.generate.fill value(1.0) : tensor<[%n]xf32>
  %zeros = check.generate.fill value(0.0) : tensor<[%n]xf32>
  kernel.launch @clear[%n](%data) : [index](tensor<[%n]xf32>)
  check.expect.equal actual(%data) expected(%zeros) : tensor<[%n]xf32>
  check.return
}"""
_SCENARIO = """\
check.scenario @varied {
  check.trial[32](%%trial: index, %%entropy: check.entropy) {
    %s
  }
  check.return
}"""
_INVOKE = "check.invoke<@successor>(%trial) : (index) -> (index)"
_COMPARE = """\
check.compare<@successor>(%trial) : (index) -> [actual(%got: index), expected(%want: index)] {
      check.expect.equal actual(%got) expected(%want) : index
    }"""
_RANDOM = f"""\
%stream = check.entropy.fork %entropy name("input") : check.entropy
    %word = check.entropy.read %stream[0] : check.entropy -> i64
    {_INVOKE}"""

ROWS = [
    row("check.case", f"{PUBLIC} @symbol $region(0)",
        "A test. It runs once for each combination of its parameters, the first varying fastest.",
        _CASE, effect="write"),
    row("check.return", "",
        "Ends a case or a scenario.",
        _CASE, effect="terminator"),
    row("check.benchmark", "<@case_ref> @symbol(? $attrs:dict?)",
        "Times the samples of a case that have the given values for its named parameters.",
        f"{_CASE}\n\ncheck.benchmark<@clears> @clears_64 {{n = 64}}", effect="write"),
    row("check.requires", "<$provider:word> $attrs:dict",
        "Skips the case unless the provider says that the requirement is met.",
        'check.requires<hal.amdgpu.descriptor_set> {name = "gfx11"}', effect="write"),
    row("check.skip_if", "<$provider:word> $attrs:dict(? reason($reason:string)?)",
        "Skips the case if the provider says that the condition holds.",
        'check.skip_if<hal.vulkan.feature> {name = "f16"} reason("too coarse")', effect="write"),
    row("check.param.range",
        " $policy:linear|po2 bounds($lower:literal to $upper:literal)(? step($step:literal)?)"
        + _NAMED,
        "A parameter that takes even steps through a closed interval, or each power of two in it.",
        '%length = check.param.range po2 bounds(1 to 1024) name("length") : index', effect="write"),
    row("check.param.choice", f" values($values:ints){_NAMED}",
        "A parameter that takes each of the listed integers.",
        '%length = check.param.choice values([1, 255, 256]) name("length") : index',
        effect="write"),
    row("check.param.seed", f" base($base:int) count($count:int){_NAMED}",
        "A parameter that takes `count` consecutive seeds.",
        "%seeds = check.param.seed base(7) count(3) : i64", effect="write"),
    row("check.literal", " value($value:literal) : T(result)",
        "A scalar.",
        "%alpha = check.literal value(4.0) : f32"),
    row("check.generate.fill", " value($value:literal) : T(result)",
        "A tensor with one value throughout.",
        "%ones = check.generate.fill value(1.0) : tensor<4x8xf32>", effect="read"),
    row("check.generate.iota",
        " offset($offset:literal) step($step:literal)(? period($period:int)?) : T(result)",
        "A tensor whose element i, in row-major order, is `offset + (i mod period) * step`.",
        "%ramp = check.generate.iota offset(0) step(2) period(16) : tensor<64xi32>", effect="read"),
    row("check.generate.random.uniform",
        " seed(%seed) range($lower:literal to $upper:literal) : T(result)",
        "A tensor of uniform random numbers. Equal seeds give equal data, and an integer range "
        "includes both ends.",
        "%noise = check.generate.random.uniform seed(%seed) range(-1.0 to 1.0) : tensor<64xf32>",
        effect="read"),
    row("check.tensor.view", " %source offset($byte_offset:int) : T(source) -> T(result)",
        "A tensor that shares bytes with another, from a byte offset on.",
        "%tail = check.tensor.view %got offset(128) : tensor<64xf32> -> tensor<32xf32>"),
    row("check.file.read.npy", " path($path:string) : T(result)",
        "A tensor from a NumPy file. A relative path starts at the source file's folder.",
        '%input = check.file.read.npy path("input.npy") : tensor<64xf32>', effect="read"),
    row("check.file.write.npy",
        " value(%value) path($path:string)(? mode($mode:always|on_failure)?) : T(value)",
        "Saves a tensor as a NumPy file, under the output folder.",
        'check.file.write.npy value(%got) path("got.npy") mode(on_failure) : tensor<64xf32>',
        effect="write"),
    row("check.oracle.call",
        "<$provider:word>(? $attrs:dict?) callee(@callee) inputs(%inputs...)"
        " : (T(inputs)) -> (T(results))",
        "What a trusted provider, such as `reference.matmul`, computes in place of the callee.",
        "%product = check.oracle.call<reference.matmul> callee(@clear) inputs(%square, %square, "
        "%square) : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> (tensor<4x4xf32>)",
        effect="write"),
    row("check.expect.equal", f"{_PAIR} : T(actual)",
        "Requires equal elements. -0 equals +0, and NaN equals nothing.",
        "check.expect.equal actual(%got) expected(%want) : tensor<64xf32>", effect="write"),
    row("check.expect.bitwise", f"{_PAIR} : T(actual)",
        "Requires identical bytes.",
        "check.expect.bitwise actual(%got) expected(%want) : tensor<64xf32>", effect="write"),
    row("check.expect.close",
        f"{_PAIR} atol($atol:float) rtol($rtol:float) nan($nan:same|different) : T(actual)",
        "Requires each element to be within `atol + rtol * abs(expected)`. Under `nan(same)`, NaN "
        "matches NaN.",
        "check.expect.close actual(%got) expected(%want) atol(0.125) rtol(0.0) nan(same)"
        " : tensor<64xf32>", effect="write"),
    row("check.expect.shape", " value(%value) shape($dims:indices) : T(value)",
        "Requires a tensor to have the given dimensions.",
        "check.expect.shape value(%got) shape([64]) : tensor<64xf32>", effect="write"),
    row("check.expect.event", "<$provider:word> $attrs:dict",
        "Requires that a provider, such as a sanitizer, reported matching events.",
        'check.expect.event<device> {count = 1, type = "asan_report"}', effect="write"),
    row("check.scenario",
        f"{PUBLIC} @symbol(? configure[$configuration_count:int]$arguments(0)?) $region(0)",
        "A test made of trials, repeated for each of its configurations.",
        _SCENARIO % _INVOKE, effect="write"),
    row("check.trial", "[$trial_count:int]$arguments(0) $region(0)",
        "Runs its region several times, each with its own number and entropy. It ends in "
        "`check.compare` or `check.invoke`.",
        _SCENARIO % _INVOKE, effect="write"),
    row("check.compare", f"<@callee(?, @oracle_callee?)>{_CALLED}$outcomes $region(0)",
        "Runs a callee on the device and on an oracle, then checks the region's expectations.",
        _SCENARIO % _COMPARE, effect="terminator"),
    row("check.invoke", f"<@callee>{_CALLED}$discarded",
        "Runs a callee on the device alone.",
        _SCENARIO % _INVOKE, effect="terminator"),
    row("check.entropy.fork", " %entropy name($fork_name:string) : T(entropy) => T(entropy)",
        "An independent, named stream of entropy.",
        _SCENARIO % _RANDOM),
    row("check.entropy.read", " %entropy$ordinals:indices : T(entropy) -> T(result)",
        "The repeatable random word at a position of a stream.",
        _SCENARIO % _RANDOM),
]  # fmt: skip
