"""Upstream's intentdsl through Mojo, on our examples with their two imports changed.

It runs in a Python of its own, through its quickest interface, a prepared launch. The first launch
times the candidates that `prepare` compiled, and keeps the best.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path

import intent

from benchmarks.contestants.with_torch import tensor

EXAMPLES = Path(__file__).parents[2] / "examples"


def kernel(example):
    source = (EXAMPLES / f"{example.module}.py").read_text()
    source = source.replace("import treadle\n", "import intent as treadle\n")
    path = Path(os.environ["INTENT_CACHE_DIR"], "examples", f"{example.module}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source.replace("import treadle.language", "import intent.language"))
    return run_path(str(path))[example.name]


def prepare(example, arguments):
    threads, mojo = int(os.environ["OMP_NUM_THREADS"]), Path(sys.executable).with_name("mojo")
    target = intent.MojoTarget(workers=threads, compiler=mojo, build_threads=threads)
    artifact = intent.compile(kernel(example), target=target)
    tensors = [tensor(argument) for argument in arguments]
    outputs = () if example.updates else (tensors.pop(),)
    call = artifact.prepare(*tensors, outputs=outputs)
    # Linux keeps a priority for each thread, so only these minutes of compiling give way to others.
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as pool:
        pool.submit(call.compile).result()
    return call.launch
