"""Softmax attention as a region fold. The compiler chooses where to cut the keys."""

import treadle
import treadle.language as I


@treadle.fn
def no_keys(queries, features):
    # For each query: whether it has seen a key, its highest score, and the sums of its weights
    # and of its weighted values, both relative to that score.
    return I.record(
        seen=I.full((queries,), False, dtype=I.bool),
        peak=I.zeros((queries,), dtype=I.f32),
        total=I.zeros((queries,), dtype=I.f32),
        values=I.zeros((queries, features), dtype=I.f32),
    )


@treadle.fn
def weigh(scores, seen, v):
    peak = I.select(seen, I.reduce.max(scores, axis=1), 0.0)
    weights = I.exp(scores - peak[:, None])
    return I.record(
        seen=seen,
        peak=peak,
        total=I.reduce.sum(weights, axis=1),
        values=I.matmul(I.cast(weights, v.dtype), v, acc_dtype=I.f32),
    )


@treadle.fn
def merge(a, b):
    peak = I.maximum(I.select(a.seen, a.peak, b.peak), I.select(b.seen, b.peak, a.peak))
    share_a = I.select(a.seen, I.exp(a.peak - peak), 0.0)
    share_b = I.select(b.seen, I.exp(b.peak - peak), 0.0)
    return I.record(
        seen=a.seen | b.seen,
        peak=peak,
        total=share_a * a.total + share_b * b.total,
        values=share_a[:, None] * a.values + share_b[:, None] * b.values,
    )


@treadle.fn
def all_keys(k, v, q, scale):
    scores = I.matmul(q, k, acc_dtype=I.f32, transpose_rhs=True) * scale
    return weigh(scores, I.full((q.shape[0],), True, dtype=I.bool), v)


@treadle.kernel
def flash_attention(
    q: I.In[I.f32, ("H", "Q", "D")],
    k: I.In[I.f32, ("H", "K", "D")],
    v: I.In[I.f32, ("H", "K", "E")],
    scale: I.f32,
    out: I.Out[I.f32, ("H", "Q", "E")],
):
    heads, queries, features = out.shape
    for h in I.parallel(I.domain(0, heads)):
        summary = I.region_fold(
            source=(k[h, :, :], v[h, :, :]),
            axis=0,
            summarize=all_keys,
            combine=merge,
            identity=no_keys(queries, features),
            operands=(q[h, :, :], scale),
        )
        out[h, :, :] = summary.values / summary.total[:, None]


@treadle.fn
def earlier_keys(k, v, key_positions, q, query_positions, scale):
    visible = key_positions[None, :] <= query_positions[:, None]
    scores = I.matmul(q, k, acc_dtype=I.f32, transpose_rhs=True) * scale
    return weigh(I.select(visible, scores, -I.inf), I.reduce.any(visible, axis=1), v)


@treadle.kernel
def causal_attention(
    q: I.In[I.f32, ("H", "T", "D")],
    k: I.In[I.f32, ("H", "T", "D")],
    v: I.In[I.f32, ("H", "T", "E")],
    scale: I.f32,
    out: I.Out[I.f32, ("H", "T", "E")],
):
    heads, tokens, features = out.shape
    positions = I.indices(I.domain(0, tokens))
    for h in I.parallel(I.domain(0, heads)):
        summary = I.region_fold(
            source=(k[h, :, :], v[h, :, :], positions),
            axis=0,
            summarize=earlier_keys,
            combine=merge,
            identity=no_keys(tokens, features),
            operands=(q[h, :, :], positions, scale),
        )
        out[h, :, :] = summary.values / summary.total[:, None]


@treadle.kernel
def causal_attention_f16(
    q: I.In[I.f16, ("H", "T", "D")],
    k: I.In[I.f16, ("H", "T", "D")],
    v: I.In[I.f16, ("H", "T", "E")],
    scale: I.f32,
    out: I.Out[I.f16, ("H", "T", "E")],
):
    # The products take f16, as a GPU's matrix units do. Scores and sums are f32.
    heads, tokens, features = out.shape
    positions = I.indices(I.domain(0, tokens))
    for h in I.parallel(I.domain(0, heads)):
        summary = I.region_fold(
            source=(k[h, :, :], v[h, :, :], positions),
            axis=0,
            summarize=earlier_keys,
            combine=merge,
            identity=no_keys(tokens, features),
            operands=(q[h, :, :], positions, scale),
        )
        out[h, :, :] = I.cast(summary.values / summary.total[:, None], I.f16)
