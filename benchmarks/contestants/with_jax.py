"""JAX under `jit`, specialised to each shape and scalar, with updated arrays donated."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

CHUNK = 64
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Every call is waited for anyway.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def prepare(example, arguments):
    function, updates = globals()[example.name], example.updates
    inputs = arguments if updates else arguments[:-1]
    places = [at for at, value in enumerate(inputs) if isinstance(value, np.ndarray)]
    kept = [at % len(inputs) for at in example.written] if updates else []
    places = [at for at in places if at not in kept]
    fixed, state = ([jnp.array(inputs[at]) for at in group] for group in (places, kept))

    def traced(*arrays):
        given = dict(zip(kept + places, arrays, strict=True))
        return function(*(given.get(at, value) for at, value in enumerate(inputs)))

    jitted = jax.jit(traced, donate_argnums=range(len(kept)))

    def update():
        nonlocal state
        state = jitted(*state, *fixed)
        state[0].block_until_ready()
        return state

    return update if updates else lambda: jitted(*fixed).block_until_ready()


def axpy(a, x, y):
    return (a * x + y,)


def swiglu(gate, up):
    return jax.nn.silu(gate) * up


def gelu(x):
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def rope(x, cos, sin):
    (a, b), cos, sin = jnp.split(x, 2, 2), cos[:, None], sin[:, None]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], 2)


def dropout(x, seed, p):
    return jnp.where(jax.random.bernoulli(jax.random.key(seed), 1 - p, x.shape), x / (1 - p), 0)


def adamw(weight, grad, mean, variance, rate, beta1, beta2, eps, decay, step):
    mean = beta1 * mean + (1 - beta1) * grad
    variance = beta2 * variance + (1 - beta2) * grad * grad
    root = jnp.sqrt(variance) * (1 - beta2**step) ** -0.5 + eps
    return weight * (1 - rate * decay) - rate / (1 - beta1**step) * mean / root, mean, variance


softmax = jax.nn.softmax


def rms_norm(x, weight, eps):
    return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + eps) * weight


def layer_norm(x, weight, bias, eps):
    return rms_norm(x - x.mean(1, keepdims=True), weight, eps) + bias


def cross_entropy(logits, labels):
    return jax.nn.logsumexp(logits, 1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]


def cumsum(x):
    return x.cumsum(1)


transpose = jnp.transpose


def embedding_bag(table, bags):
    return table[bags].sum(1)


def csr_spmv(starts, columns, values, x):
    return sparse.BCSR((values, columns, starts), shape=(len(starts) - 1, len(x))) @ x


def histogram(data):
    return jnp.zeros(256, jnp.int32).at[data].add(1, mode="promise_in_bounds")


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def convolution(x, filters):
    return jax.lax.conv(x, filters, (1, 1), "VALID")


matmul = matmul_batched = matvec = jnp.matmul


def matmul_bf16(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(jnp.bfloat16)


def matmul_int8(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


def matmul_bias_relu(x, weight, bias):
    return jax.nn.relu(x @ weight.T + bias)


def matmul_rms_norm(x, gain, weight, eps):
    return rms_norm(x, gain, eps) @ weight


def flash_attention(q, k, v, scale):
    return jax.nn.softmax(q * scale @ k.mT) @ v


def causal_attention(q, k, v, scale):
    visible = jnp.tri(q.shape[1], dtype=bool)
    return jax.nn.softmax(jnp.where(visible, q * scale @ k.mT, -jnp.inf)) @ v


def linear_attention(q, k, v):
    q, k, v = (each.reshape(len(each), -1, CHUNK, each.shape[2]) for each in (q, k, v))
    added = k.mT @ v
    return jnp.tril(q @ k.mT) @ v + q @ (added.cumsum(1) - added)
