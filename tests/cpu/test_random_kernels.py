import numpy as np
import pytest
from random_kernels import Generator

import treadle


@pytest.mark.parametrize("seed", range(60))
def test_cpu_agrees_with_reference(seed, tmp_path):
    generator = Generator(seed)
    path = tmp_path / "random.loom"
    path.write_text(generator.text())
    cpu, reference = (treadle.load(path, device)["random"] for device in ("cpu", "reference"))
    for n in (5, 70):
        np.testing.assert_array_equal(generator.run(cpu, n), generator.run(reference, n))
