"""Causal linear attention as a region scan: out[t] sums (q[t] . k[s]) v[s] over s <= t."""

import treadle
import treadle.language as I


@treadle.fn
def remember(q, k, v, positions):
    # What a run of tokens adds to the state.
    return I.matmul(k, v, acc_dtype=I.f32, transpose_lhs=True)


@treadle.fn
def add(a, b):
    return a + b


@treadle.fn
def recall(q, k, v, positions, state):
    # The state stands for all tokens before this run; those inside it are paired directly.
    scores = I.matmul(q, k, acc_dtype=I.f32, transpose_rhs=True)
    scores = I.select(positions[None, :] <= positions[:, None], scores, 0.0)
    return I.matmul(q, state, acc_dtype=I.f32) + I.matmul(scores, v, acc_dtype=I.f32)


@treadle.kernel
def linear_attention(
    q: I.In[I.f32, ("H", "T", "D")],
    k: I.In[I.f32, ("H", "T", "D")],
    v: I.In[I.f32, ("H", "T", "E")],
    out: I.Out[I.f32, ("H", "T", "E")],
):
    heads, tokens, depth = q.shape
    positions = I.indices(I.domain(0, tokens))
    for h in I.parallel(I.domain(0, heads)):
        nothing = I.zeros((depth, v.shape[2]), dtype=I.f32)
        outputs, _ = I.region_scan(
            source=(q[h, :, :], k[h, :, :], v[h, :, :], positions),
            axis=0,
            summarize=remember,
            combine=add,
            identity=nothing,
            initial_state=nothing,
            apply=add,
            emit=recall,
        )
        out[h, :, :] = outputs
