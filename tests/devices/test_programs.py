"""Command programs and launch groups, through `treadle.load`, check cases and benchmarks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import run
from witnesses import published_library

import treadle
from treadle.devices import Library, device_named
from treadle.loom.config import parse_config
from treadle.loom.text import parse_text

TESTS = Path(__file__).parents[1]
LAYERS = TESTS.parent / "examples" / "layers.loom"
DEVICES = ["cpu", "reference", "amdgpu:emulator"]
HOST = """{
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
}"""
KERNELS = f"""
kernel.def @put() {HOST} launch(%value: i32, %to: buffer) {{
  %o = index.constant 0 : offset
  %v = buffer.view %to[%o] : buffer -> view<1xi32>
  view.store %value, %v[0] : i32, view<1xi32>
  kernel.return
}}
kernel.def @copy() {HOST} launch(%from: buffer, %to: buffer) {{
  %o = index.constant 0 : offset
  %f = buffer.view %from[%o] : buffer -> view<1xi32>
  %t = buffer.view %to[%o] : buffer -> view<1xi32>
  %x = view.load %f[0] : view<1xi32> -> i32
  view.store %x, %t[0] : i32, view<1xi32>
  kernel.return
}}
kernel.def @tally() {HOST} launch(%to: buffer) {{
  %o = index.constant 0 : offset
  %one = scalar.constant 1 : i32
  %v = buffer.view %to[%o] : buffer -> view<1xi32>
  view.atomic.reduce<addi> %one, %v[0] {{ordering = relaxed, scope = device}} : i32, view<1xi32>
  kernel.return
}}
"""
PRELUDE = """
  %c0 = index.constant 0 : index
  %c1 = index.constant 1 : index
  %o0 = index.constant 0 : offset
  %o4 = index.constant 4 : offset
  %i1 = scalar.constant 1 : i32
  %i2 = scalar.constant 2 : i32
  %a = buffer.view %data[%o0] : buffer -> view<1xi32>
  %b = buffer.view %data[%o4] : buffer -> view<1xi32>
"""


def put(value, to, type="view<1xi32>"):
    return f"kernel.launch @put(%{value}, %{to}) : (i32, {type})\n"


def copy(source, to, type="view<1xi32>"):
    return f"kernel.launch @copy(%{source}, %{to}) : ({type}, view<1xi32>)\n"


def group(kind, *members):
    return f"command.{kind} {{\n{''.join(members)}}}\n"


def source(body, others=""):
    head = "command.program.def @main(%n: index) launch(%data: buffer)"
    return f"{KERNELS}{others}\n{head} {{{PRELUDE}{body}\n  command.return\n}}\n"


def result(body, device="reference", n=0, others="", size=2):
    data = np.zeros(size, np.int32)
    Library(parse_text(source(body, others)), device_named(device)).program("main")(n, data)
    return data.tolist()


def weights_for(depth, n):
    rng = np.random.default_rng(3)
    names = [f"layer.{layer}.{kind}" for layer in range(depth) for kind in ("gate", "up")]
    return {name: rng.random(n, np.float32) for name in names}


def layered(weights, x):
    values = list(weights.values())
    for gate, up in zip(values[::2], values[1::2], strict=True):
        x = gate * x * (up * x) + x
    return x


@pytest.mark.parametrize("device", DEVICES)
def test_weights_come_by_name_or_in_one_array(device):
    program, weights = treadle.load(LAYERS, device)["layers"], weights_for(3, 70)
    start = np.linspace(-1, 1, 70, dtype=np.float32)
    x = start.copy()
    program[3, 70](weights, x)
    np.testing.assert_allclose(x, layered(weights, start), rtol=1e-5)

    layout = program.weights(3, 70)["weights"]
    assert list(layout) == list(weights)
    assert layout["layer.0.up"] == slice(512, 792)
    flat = np.zeros(layout["layer.2.up"].stop, np.uint8)
    for name, place in layout.items():
        flat[place] = weights[name].view(np.uint8)
    strided = start.repeat(2)
    program[3, 70](flat, strided[::2])
    np.testing.assert_array_equal(strided, np.stack([x, start], 1).ravel())


@pytest.mark.parametrize("device", DEVICES)
def test_a_case_and_a_benchmark_run_a_program(device):
    flags = "--measure=dispatch_complete --min-time-ms=0 --iterations=1 --input-ring-count=2"
    outcome = run(f"treadle bench {LAYERS} --device={device} {flags} --batch-size=1 --json")
    [item] = outcome.json["work_items"]
    assert (outcome.status, item["correctness"]["state"]) == (0, "passed")
    assert [each["entry"] for each in item["launches"]] == [
        "multiply",
        "multiply",
        "accumulate",
    ] * 3


def test_threads_do_not_share_transients():
    program, weights = treadle.load(LAYERS)["layers"], weights_for(4, 50_000)
    starts = np.random.default_rng(5).random((8, 50_000), np.float32) / 4
    found = starts.copy()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: program[4, 50_000](weights, x), found))
    np.testing.assert_allclose(found, layered(weights, starts), rtol=1e-5)


def test_layers_reuse_the_bytes_of_their_transients():
    library = Library(parse_text(LAYERS.read_text()), device_named("reference"))
    assert library.program("layers").prepare([10, 256, None, None]).slab_size == 2 * 1024


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {**w, "layer.1.up": w["layer.1.up"][1:]}, "must have 32 bytes, but has 28"),
        (lambda w: {**w, "layer.1.up": np.ones(4)}, "has dtype float64"),
        (lambda w: dict(list(w.items())[:3]), "has no weight 'layer.1.up', of 32 bytes"),
        (lambda w: np.zeros(100, np.uint8), "has 100 bytes, but .* end at byte 800"),
    ],
)
def test_wrong_weights_are_refused_before_any_launch(change, message):
    x = np.ones(8, np.float32)
    with pytest.raises(treadle.Error, match=message):
        treadle.load(LAYERS, "reference")["layers"][2, 8](change(weights_for(2, 8)), x)
    assert x.tolist() == [1] * 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda p: p[65, 8]({}, np.ones(8, "f4")),
            r"needs range\(%depth, 0, 64\), but %depth is 65",
        ),
        (lambda p: p[1]({}, np.ones(8, "f4")), r"layers\[depth, n\]\(weights, x\)"),
        (lambda p: p[1, 8](weights_for(1, 8), {}), "'x' must be an array, not a mapping"),
        (lambda p: p[1, 8](weights_for(1, 8), np.ones(7, "f4")), "(?s)bounds.*@layer is launched"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(treadle.Error, match=message):
        call(treadle.load(LAYERS)["layers"])


@pytest.mark.parametrize("device", DEVICES)
def test_an_indirect_dispatch_reads_counts_that_a_launch_wrote(device):
    body = f"""
      %o8 = index.constant 8 : offset
      %o12 = index.constant 12 : offset
      %slab = buffer.alloca<global> align(16) %o12 : buffer
      %counts = buffer.view %slab[%o0] : buffer -> view<3xi32>
      %y = buffer.view %slab[%o4] : buffer -> view<1xi32>
      %z = buffer.view %slab[%o8] : buffer -> view<1xi32>
      %x = index.cast %n : index to i32
      {group("concurrent", put("x", "slab", "buffer"), put("i2", "y"), put("i1", "z"))}
      kernel.dispatch @tally[%counts](%a) : [view<3xi32>](view<1xi32>)
      kernel.dispatch @tally[%n](%b) : [index](view<1xi32>)
    """
    assert result(body, device, n=5) == [10, 5]


def test_planning_follows_loops_branches_and_floats():
    others = """
    func.def pure @collatz(%start: index) -> (index) {
      %c0 = index.constant 0 : index
      %c1 = index.constant 1 : index
      %c2 = index.constant 2 : index
      %c3 = index.constant 3 : index
      cfg.br ^test(%start : index, %c0 : index)
    ^test(%at: index, %steps: index):
      %done = index.cmp eq, %at, %c1 : index
      cfg.cond_br %done, ^end, ^step
    ^step:
      %rest = index.rem %at, %c2 : index
      %even = index.cmp eq, %rest, %c0 : index
      %half = index.div %at, %c2 : index
      %more = index.madd %at, %c3, %c1 : index
      %next = scf.select %even, %half, %more : index
      %count = index.add %steps, %c1 : index
      cfg.br ^test(%next : index, %count : index)
    ^end:
      func.return %steps : index
    }
    """
    body = f"""
      %steps = func.call pure @collatz(%n) : (index) -> (index)
      %whole = index.cast %steps : index to i32
      %real = scalar.sitofp %whole : i32 to f32
      %root = scalar.sqrtf %real : f32
      %floor = scalar.fptosi %root : f32 to i32
      {put("floor", "a")}
      scf.for %k = [%c0 to %steps step %c1] {{
        %odd = index.andi %k, %c1 : index
        %is_odd = index.cmp eq, %odd, %c1 : index
        scf.if %is_odd {{
          kernel.launch @tally(%b) : (view<1xi32>)
        }}
      }}
    """
    assert result(body, "cpu", n=27, others=others) == [10, 55]  # 27 takes 111 steps.


def test_planning_chooses_templates_and_reads_config():
    def provider(name, value, extra):
        body = f"%v = scalar.constant {value} : i32\n{put('v', 'to', 'buffer')}template.return"
        return f"template.def<@mark> {extra[0]} @{name}(%k: index, %to: buffer) {extra[1]} {{\n{body}\n}}\n"

    others = "config.def @least = 3 : index\ntemplate.decl @mark(%k: index, %to: buffer)\n"
    others += provider("any", 7, ("", "")) + provider(
        "big", 9, ("priority(1)", "where [ge(%k, 8)]")
    )
    body = """
      %least = config.get @least : index
      %power = scf.while (%p = %c1 : index) -> (index) {
        %wanted = index.max %n, %least : index
        %small = index.cmp slt, %p, %wanted : index
        scf.condition %small, %p : i1, index
      } do (%q: index) {
        %twice = index.add %q, %q : index
        scf.yield %twice : index
      }
      template.apply<@mark>(%power, %data) : (index, buffer)
    """
    assert [result(body, n=n, others=others)[0] for n in (0, 4, 5)] == [7, 7, 9]


def test_a_subview_starts_at_its_first_element():
    body = """
      %rows = buffer.view %data[%o4] : buffer -> view<2x2xi32>
      %row = view.subview %rows[%n, 0] : view<2x2xi32> -> view<1x2xi32>
    """
    assert result(body + put("i2", "row", "view<1x2xi32>"), n=1, size=5) == [0, 0, 0, 2, 0]


@pytest.mark.conformance
def test_a_published_model_plans_and_its_layer_runs():
    folder, config = published_library(), parse_config([], [str(TESTS / "published_config.jsonc")])
    config["qwen38.attention.cache_capacity"] = 1024

    def entry(file, name):
        path = folder / "qwen/programs/qwen38" / file
        return treadle.load(path, config=config, libraries=folder)[name]

    [weights] = entry("model_decode.loom", "qwen38_text_decode_body").weights().values()
    assert {name.split(".")[1] for name in weights} == {str(layer) for layer in range(64)}

    # With weights of zero, a layer adds nothing to the residual.
    layer = entry("attention_layer_decode.loom", "qwen38_attention_layer_decode")
    [weights] = layer.weights(3, 0).values()
    zeros = {name: np.zeros(place.stop - place.start, np.uint8) for name, place in weights.items()}
    residual = np.linspace(1, 2, 5120, dtype=np.float32)
    others = [np.zeros(2**26, np.uint8) for _ in range(3)]
    layer[3, 0](zeros, residual, *others)
    np.testing.assert_array_equal(residual, np.linspace(1, 2, 5120, dtype=np.float32))


@pytest.mark.parametrize("device", DEVICES)
def test_a_function_may_launch(device, tmp_path):
    path = tmp_path / "host.loom"
    path.write_text(f"""{KERNELS}
    func.def host @twice(%data: buffer, %value: i32) -> (i32) {{
      %double = scalar.addi %value, %value : i32
      kernel.launch.serial {{
        {put("double", "data", "buffer")}
        kernel.launch @tally(%data) : (buffer)
      }}
      func.return %double : i32
    }}""")
    data = np.zeros(1, np.int32)
    assert (treadle.load(path, device)["twice"](data, 21), data[0]) == (42, 43)


TALLY = "kernel.launch @tally(%a) : (view<1xi32>)\n"
BOTH = f"command.program.def @both() launch(%data: buffer) {{{PRELUDE}{put('i2', 'a')}{copy('a', 'b')}command.return\n}}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (group("concurrent", put("i1", "a"), put("i2", "a")), "@put writes byte 0 .* @put writes"),
        (group("concurrent", put("i1", "b"), copy("b", "a")), "@copy reads byte 0 .* @put writes"),
        (group("concurrent", copy("b", "a"), put("i1", "b")), "@put writes byte 0 .* @copy reads"),
        (group("concurrent", TALLY, copy("data", "b", "buffer")), "@tally atomically updates"),
        (
            group("concurrent", group("serial", put("i1", "a"), put("i1", "b")), copy("a", "b")),
            "race",
        ),
        (
            group("concurrent", "scf.for %k = [%c0 to %n step %c1] {\n", copy("b", "b"), "}\n"),
            "race",
        ),
    ],
)
def test_reference_finds_launches_that_race(body, message):
    with pytest.raises(treadle.Error, match=message) as caught:
        result(body, n=2)
    assert caught.value.code == "RUN/010"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (group("concurrent", put("i1", "a"), put("i2", "b")), [1, 2]),
        (group("concurrent", put("i2", "a"), put("i2", "a")), [2, 0]),
        (group("concurrent", TALLY, TALLY, TALLY), [3, 0]),
        (group("concurrent", group("serial", put("i1", "a"), copy("a", "b"))), [1, 1]),
        (group("concurrent", put("i1", "a")) + group("concurrent", copy("a", "b")), [1, 1]),
        (group("concurrent", "command.program.launch @both(%data) : (buffer)\n"), [2, 2]),
    ],
)
def test_launches_that_do_not_race(body, wanted):
    assert result(body, others=BOTH) == wanted


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        (f"kernel.launch.concurrent {{\n{put('i1', 't', 'tensor<1xi32>')}{put('i2', 't', 'tensor<1xi32>')}}}", 1),
        (f"kernel.launch.serial {{\n{put('i1', 't', 'tensor<1xi32>')}{put('i2', 't', 'tensor<1xi32>')}}}", 0),
        (group("concurrent", "command.program.launch @main[%n](%u) : [index](tensor<2xi32>)\n" * 2), 1),
        (group("serial", "command.program.launch @main[%n](%u) : [index](tensor<2xi32>)\n" * 2), 0),
    ],
)  # fmt: skip
def test_groups_in_a_case(steps, status, tmp_path):
    path = tmp_path / "groups.loom"
    path.write_text(f"""{source(group("concurrent", copy("a", "a"), copy("b", "b")))}
    check.case @groups {{
      %n = check.literal value(0) : index
      %i1 = check.literal value(1) : i32
      %i2 = check.literal value(2) : i32
      %t = check.generate.fill value(0) : tensor<1xi32>
      %u = check.generate.fill value(0) : tensor<2xi32>
      {steps}
      check.return
    }}""")
    outcome = run(f"iree-test-loom {path} --device=reference")
    assert (outcome.status, "concurrent group race" in outcome.err) == (status, bool(status))
    assert run(f"iree-test-loom {path}").status == 0


SCRATCH = "%{} = buffer.alloca<global> align(4) %o4 : buffer\n".format


def test_transients_of_one_concurrent_group_are_apart():
    def member(name, value, to):
        return group("serial", SCRATCH(name), put(value, name, "buffer"), copy(name, to, "buffer"))

    assert result(group("concurrent", member("s", "i1", "a"), member("t", "i2", "b"))) == [1, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            SCRATCH("s") + put("i1", "s", "buffer") + SCRATCH("t") + copy("t", "a", "buffer"),
            "nothing has stored byte 0 of %from",
        ),
        ("command.program.launch @main[%n](%data) : [index](buffer)", "@main -> @main"),
        ("%q = index.div %c1, %n : index", r"zero.*RUN/002"),
        ("%m = index.assume %n [range(%n, 1, 4)] : index", "false assume"),
        ("scf.for %k = [%c0 to %c1 step %n] {\n}", "step of scf.for is 0"),
        ("%l = buffer.length %data", "buffer.length is not supported"),
        (
            "%e = buffer.view %data[%o0] : buffer -> view<[%n]xi32>\n"
            + put("i1", "e", "view<[%n]xi32>"),
            "out of bounds",
        ),
        (
            '%w = command.parameter %data, "w" : view<1xi32>\n'
            '%v = command.parameter %data, "w" : view<2xi32>',
            "has 8 bytes here, and 4 at first",
        ),
    ],
)
def test_faulty_programs(body, message):
    with pytest.raises(treadle.Error, match=message):
        result(body)


def test_an_endless_plan_is_refused(monkeypatch):
    monkeypatch.setattr("treadle.loom.specialize.programs.MAX_STEPS", 1000)
    with pytest.raises(treadle.Error, match="unrolls to more than the limit"):
        result("scf.for %k = [%c0 to %n step %c1] {\n}", n=2**60)


def test_a_program_as_a_root_compiles_its_kernels():
    outcome = run(f"loom-compile {LAYERS} --root=layers --stage=loom")
    assert [line.split()[1][:4] for line in outcome.out.splitlines() if "kernel.def" in line] == [
        "@mul",
        "@acc",
    ]
