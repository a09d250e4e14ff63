"""A small PyTorch program, of its own kernels, cuBLAS's and Triton's. It prints its results' bits.

Nothing in it sums in an order that can vary.
"""

from hashlib import sha256

import torch
import torch.nn.functional as F


def gated(x, gain):
    return (F.silu(x) * gain).softmax(1) + x.square().mean(1, keepdim=True)


def digests(device: str) -> list[str]:
    torch.manual_seed(0)
    x, weight, gain = (torch.randn(shape).to(device) for shape in [(512, 384), (256, 384), (256,)])
    hidden = F.linear(F.layer_norm(x, (384,)), weight)
    results = hidden, gated(hidden, gain), torch.compile(gated, dynamic=False)(hidden, gain)
    return [sha256(each.cpu().numpy().tobytes()).hexdigest() for each in results]


if __name__ == "__main__":
    print(*digests("cuda"))
