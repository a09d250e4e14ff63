import csv
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from cubins import cubin, entry, fatbin, ptx
from cuda_stand_in import StandIn, driver_program
from witnesses import require

from treadle.sass.containers import CodeFile
from treadle.sass.intercept.events import _cell
from treadle.sass.isa import instruction_set

pytestmark = pytest.mark.conformance  # It needs a C compiler.

SASS2MLIR = Path(sys.executable).with_name("sass2mlir")
TEXT = """
    MOV R2, 0x1234
    LDC.64 R4, c[0x0][0x210]
    FFMA.FTZ R2, R2, R2, R2
    ULDC.64 UR4, c[0x0][0x208]
    STG.E desc[UR4][R4.64], R2
    EXIT
"""


def code(text=TEXT, chip="sm_90"):
    return instruction_set(chip).assemble(text)


def listing(image, name="fill"):
    (kernel,) = CodeFile(image, "image").select("sm_90", [name]).kernels()
    return instruction_set("sm_90").listing(kernel.code)


class Bench:
    def __init__(self, folder):
        self.folder, self.out, self.image = folder, folder / "out é", folder / "image"
        self.driver = StandIn(folder)
        self.image.write_bytes(cubin({"fill": code(), "other": code()}))

    def command(self, *words):
        return [SASS2MLIR, "intercept", "--out", self.out, *words]

    def run(self, *words, **settings):
        environment = self.driver.environment | settings
        return subprocess.run(
            self.command(*words), env=environment, capture_output=True, text=True, timeout=120
        )

    def launch(self, *flags, way="linked", name="fill", count=1, **settings):
        done = self.run(
            *flags, "--", driver_program(), way, self.image, name, str(count), **settings
        )
        assert done.returncode == (-signal.SIGABRT if way == "crash" else 0), done.stderr
        return done.stderr

    def edit(self, old="0x1234", new="0x4321"):
        self.launch()
        module = self.out / "fill.mlir"
        module.write_text(module.read_text().replace(f'R2, {old}"', f'R2, {new}"'))
        return module

    @property
    def rows(self):
        with open(self.out / "run.csv", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def launched(self):
        return self.driver.records("launch")[-1].image


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.mark.parametrize(
    "way", ["linked", "file", "dlsym", "next", "runtime", "configured", "graph", "crash"]
)
def test_every_way_to_the_driver_is_followed(bench, way):
    bench.launch("--no-lift", "--filter", "fi*", way=way, count=3)
    assert sorted(os.listdir(bench.out)) == ["fill.code", "fill.cubin", "run.csv"]
    assert (bench.out / "fill.code").read_bytes() == code()
    assert (bench.out / "fill.cubin").read_bytes() == bench.image.read_bytes() == bench.launched
    wanted = ["fill", "4", "3", "2", "64", "2", "1", "128", "0x0"]
    assert [([*row.values()][:9], row["files"]) for row in bench.rows] == [(wanted, "fill")] * 3
    assert bench.driver.records("launch")[-1].stream == (2 if way == "runtime" else 0)


def test_no_launch_is_lost_when_the_ring_fills_or_the_program_forks(bench):
    bench.launch("--no-lift", way="fork", count=150_000, CUDA_STAND_IN="")
    rows = bench.rows
    assert (len(rows), len({row["pid"] for row in rows})) == (300_000, 2)
    assert {row["kernel"] for row in rows} == {"fill"}


@pytest.mark.parametrize(("way", "is_fat"), [("linked", False), ("file", False), ("runtime", True)])
def test_an_edit_reaches_the_driver(bench, way, is_fat):
    if is_fat:
        older = entry(cubin({"fill": code("EXIT", "sm_80")}, "sm_80"), "sm_80")
        bench.image.write_bytes(
            fatbin([older, entry(bench.image.read_bytes(), "sm_90", "zstd"), ptx("sm_80")])
        )
    module = bench.edit()
    assert "replace: sm_90 fill" in bench.launch("--replace", module, way=way)
    assert "MOV R2, 0x4321" in listing(bench.launched)
    assert "MOV R2, 0x1234" in listing(bench.launched, "other")
    assert "0x4321" in module.read_text()
    assert (bench.out / "fill.code").read_bytes() == code()


def test_another_kernel_of_the_same_name_is_neither_replaced_nor_overwritten(bench):
    module = bench.edit()
    bench.image.write_bytes(cubin({"fill": code(TEXT.replace("0x1234", "0x7"))}))
    assert "fill replaced nothing: it was lifted from other code" in bench.launch(
        "--replace", module
    )
    assert bench.launched == bench.image.read_bytes()
    assert "0x4321" in module.read_text()
    assert bench.rows[0]["files"] == "fill.2"
    assert 'R2, 0x7"' in (bench.out / "fill.2.mlir").read_text()


def test_the_original_loads_if_a_rewrite_fails(bench):
    module = bench.edit()
    said = bench.launch("--replace", module, CUDA_STAND_IN_REFUSES_FIRST="1")
    assert "the original is loaded: the driver refused" in said
    assert bench.launched == bench.image.read_bytes()
    module.write_text(module.read_text().replace("c[0x0][0x210]", "c[0x0][0x410]"))
    assert "fill is loaded as it was" in bench.launch("--replace", module)
    assert bench.launched == bench.image.read_bytes()


def test_passes_run_at_load(bench):
    config = bench.folder / "passes.toml"
    config.write_text('[[pass]]\nname = "ffma-deftz"\nfn = ["fill"]\nmode = "apply"\n')
    assert "1 site reported" in bench.launch("--apply", "--config", config, "--report-only")
    assert bench.launched == bench.image.read_bytes()
    assert "1 site rewritten" in bench.launch("--apply", "--config", config)
    assert "FFMA R2" in listing(bench.launched)
    assert "FFMA.FTZ R2" in listing(bench.launched, "other")
    assert bench.run("--config", config, "--", "true").returncode == 2


SCRIPT = """
import ctypes, sys
from cuda.bindings import driver as cu
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
for path in sys.argv[2:]:
    module = cu.cuModuleLoadData(open(path, "rb").read())[1]
    function = cu.cuModuleGetFunction(module, sys.argv[1].encode())[1]
    status = cu.cuLaunchKernel(function, 5, 1, 1, 32, 1, 1, 0, 0, ((0, 0), (ctypes.c_void_p,) * 2), 0)
    assert not int(status[0]), status
"""


def test_a_cuda_bindings_script_is_captured_and_patched(bench):
    require(find_spec("cuda") and find_spec("cuda.bindings"), "cuda-bindings")
    name, paths = "_Z" + "long" * 100, [bench.folder / "a.cubin", bench.folder / "b.cubin"]
    for path, value in zip(paths, ("0x1234", "0x7"), strict=True):
        path.write_bytes(cubin({name: code(TEXT.replace("0x1234", value))}))
    command = ["--", sys.executable, "-c", SCRIPT, name, *paths]
    assert bench.run(*command).returncode == 0
    first, second = (bench.out / f"{row['files']}.mlir" for row in bench.rows)
    assert [row["kernel"] for row in bench.rows] == [name] * 2
    assert "0x1234" in first.read_text()
    second.write_text(second.read_text().replace('R2, 0x7"', 'R2, 0x8"'))
    assert bench.run("--replace", second, *command).returncode == 0
    *_, kept, patched = bench.driver.records("launch")
    assert kept.image == paths[0].read_bytes()
    assert "MOV R2, 0x8 " in listing(patched.image, name)


def test_the_command_keeps_its_streams_and_status(bench):
    script = "cat; echo oops >&2; yes | head -1; exit 7"
    done = subprocess.run(
        bench.command("-q", "--", "sh", "-c", script), input=b"in\n", capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, b"in\ny\n", b"oops\n")
    assert bench.run("--", "no-such-program").returncode == 127


def test_a_signal_reaches_the_command(bench):
    script = "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(5)); print(flush=True); time.sleep(60)"
    with subprocess.Popen(
        bench.command("-q", "--", sys.executable, "-c", script), stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 5


def test_a_name_stays_text_in_a_spreadsheet():
    assert _cell('=a,"b"') == '"\'=a,""b"""'


def test_a_closed_stderr_costs_neither_the_edit_nor_the_status(bench):
    module, (reader, writer) = bench.edit(), os.pipe()
    os.close(reader)
    command = bench.command("--replace", module, "--", driver_program(), "linked", bench.image)
    done = subprocess.run([*command, "fill"], env=bench.driver.environment, stderr=writer)
    os.close(writer)
    assert done.returncode == 0
    assert "MOV R2, 0x4321" in listing(bench.launched)


def test_a_program_that_looks_for_a_driver_does_not_find_the_shim(bench):
    script = "import ctypes, sys; sys.exit(hasattr(ctypes.CDLL('', handle=0), 'cuLaunchKernel'))"
    assert bench.run("--", sys.executable, "-c", script).returncode == 0


def test_a_ring_is_freed_once_its_process_has_ended(bench):
    script = '"$@"; while ls "$SASS2MLIR_FOLDER" | grep -q ring; do sleep 0.1; done'
    command = [driver_program(), "linked", bench.image, "fill", "3"]
    assert bench.run("--no-lift", "--", "sh", "-c", script, "sh", *command).returncode == 0
    assert len(bench.rows) == 3
