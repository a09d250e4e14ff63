"""Kernels that move data, or find it through loaded indices."""

import treadle
import treadle.language as I


@treadle.kernel
def transpose(x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("C", "R")]):
    y[:, :] = I.transpose(x[:, :])


@treadle.kernel
def embedding_bag(
    table: I.In[I.f32, ("V", "D")], bags: I.In[I.i64, ("B", "L")], y: I.Out[I.f32, ("B", "D")]
):
    # Sums the L rows of the table that each bag names.
    for b in I.parallel(I.domain(0, bags.shape[0])):
        y[b, :] = I.reduce.sum(table[I.cast(bags[b, :], I.index), :], axis=0)


@treadle.kernel
def csr_spmv(
    starts: I.In[I.i32, ("R1",)],
    columns: I.In[I.i32, ("Z",)],
    values: I.In[I.f32, ("Z",)],
    x: I.In[I.f32, ("C",)],
    y: I.Out[I.f32, ("R",)],
):
    # A sparse matrix times a vector. Row r owns the entries from starts[r] up to starts[r + 1].
    entries = I.domain(0, values.shape[0])
    for r in I.parallel(I.domain(0, y.shape[0])):
        row = entries[I.cast(starts[r], I.index) : I.cast(starts[r + 1], I.index)]
        y[r] = I.reduce.sum(values[row] * x[I.cast(columns[row], I.index)], axis=0)


@treadle.kernel
def histogram(data: I.In[I.u8, ("N",)], counts: I.Out[I.i32, (256,)]):
    counts[:] = I.histogram(I.cast(data[:], I.i32), bins=256, valid=True, count_dtype=I.i32)
