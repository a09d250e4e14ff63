"""A real card, through cuda-bindings. Neither that nor the driver loads until a card is wanted."""

from treadle.cuda.driver.card import Card, card_at
from treadle.cuda.driver.functions import Function
from treadle.cuda.driver.library import CudaError
from treadle.cuda.driver.tensors import Tensor, card_index, stream_for, tensor_of

__all__ = [
    "Card",
    "CudaError",
    "Function",
    "Tensor",
    "card_at",
    "card_index",
    "stream_for",
    "tensor_of",
]
