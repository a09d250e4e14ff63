"""The rules of the `index` dialect."""

from treadle.loom.rules.base import (
    ADDRESS,
    BYTES,
    POSITION,
    WHOLE,
    check_predicates,
    declare,
    literals,
    passes_through,
)
from treadle.loom.rules.lanewise import crosses_address

_INDEX_ONLY = (
    "mul div rem min max madd andi ori xori shli shrsi shrui rotli rotri ctlzi cttzi ctpopi"
)

declare(
    " ".join(f"index.{name}" for name in _INDEX_ONLY.split()), operands=POSITION, result=POSITION
)
declare("index.add index.sub", operands=ADDRESS, result=ADDRESS, same="result operands")
declare("index.cmp", operands=ADDRESS, same="operands")
declare("index.scale", index=POSITION, stride=BYTES, result=BYTES)
declare("index.cast", crosses_address, input=WHOLE, result=WHOLE)
declare("index.constant", literals("value"), result=ADDRESS)
declare("index.assume", passes_through, check_predicates, values=ADDRESS, result=ADDRESS)
