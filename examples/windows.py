"""Kernels that slide a window over an image, without padding."""

import treadle
import treadle.language as I


@treadle.kernel
def stencil(x: I.In[I.f32, ("H", "W")], y: I.Out[I.f32, ("OH", "OW")]):
    # The five-point Laplacian of the inner points, so y is two smaller than x each way.
    for i in I.parallel(I.domain(0, y.shape[0])):
        for j in I.parallel(I.domain(0, y.shape[1])):
            around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
            y[i, j] = around - 4.0 * x[i + 1, j + 1]


@treadle.fn
def window_positions(taps, outputs):
    # Element [t, o] is the input position that tap t reads for output o.
    return I.indices(I.domain(0, taps))[:, None] + I.indices(I.domain(0, outputs))[None, :]


@treadle.kernel
def convolution(
    x: I.In[I.f32, ("B", "C", "H", "W")],
    filters: I.In[I.f32, ("F", "C", "KH", "KW")],
    y: I.Out[I.f32, ("B", "F", "OH", "OW")],
):
    # OH = H - KH + 1 and OW = W - KW + 1.
    rows = window_positions(filters.shape[2], y.shape[2])[:, None, :, None]
    columns = window_positions(filters.shape[3], y.shape[3])[None, :, None, :]
    for b in I.parallel(I.domain(0, x.shape[0])):
        patches = x[b, :, rows, columns]  # [C, KH, KW, OH, OW]
        y[b, :, :, :] = I.contract(
            filters[:, :, :, :], patches, reduce=((1, 0), (2, 1), (3, 2)), acc_dtype=I.f32
        )
