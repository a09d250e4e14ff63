"""Plants faults in a kernel's words, and asks the check about each."""

from treadle.sass.check import Rejected, check, snapshot
from treadle.sass.isa import Control, EncodingError
from treadle.sass.lifting import lift
from treadle.sass.schedule.scoreboards import Scoreboards
from treadle.sass.schedule.timing import timings_of


class Planted:
    """A kernel with one other word."""

    def __init__(self, kernel, at, word):
        self.kernel = kernel
        self.code = (
            kernel.code[: 16 * at] + word.to_bytes(16, "little") + kernel.code[16 * at + 16 :]
        )

    def __getattr__(self, name):
        return getattr(self.kernel, name)


def swapped_register(code, at, random):
    """One operand names another register of its file that the kernel uses, as well aligned."""
    shape = code.shapes[at]
    if named := [access for access in shape.accesses if access.position is not None]:
        access = random.choice(named)
        others = {
            other.number
            for each in set(code.shapes)
            for other in each.accesses
            if other.file == access.file and other.number % min(access.width, 4) == 0
        }
        numbers = [register.number for register in shape.instruction.registers()]
        if others := sorted(others - {access.number}):
            numbers[access.position] = random.choice(others)
            return code.isa.encode(shape.instruction.renumbered(numbers), code.controls[at])


def dropped_wait(code, at, random):
    control = code.controls[at]
    if boards := [board for board in range(6) if control.wait >> board & 1]:
        wait = control.wait ^ 1 << random.choice(boards)
        return code.shapes[at].word | control._replace(wait=wait).bits


def shortened_stall(code, at, random):
    control = code.controls[at]
    if control.stall > 1:
        stall = random.randrange(1, control.stall)
        return code.shapes[at].word | control._replace(stall=stall).bits


def stale_reuse_flag(code, at, random):
    """One more flag, on any operand that can have one."""
    control, shape = code.controls[at], code.shapes[at]
    slots = [a.reuse for a in shape.accesses if a.reuse is not None and not a.written]
    if control.yield_bit and (free := [slot for slot in slots if not control.reuse >> slot & 1]):
        return shape.word | control._replace(reuse=control.reuse | 1 << random.choice(free)).bits


PLANTS = (swapped_register, dropped_wait, shortened_stall, stale_reuse_flag)


def trials(kernel, plant, count, random):
    """For each of `count` plants in code that can run: the original, where, the word, and why the
    check rejects it, or None."""
    original = snapshot(lift(kernel))
    places = [at for start in original.order for at in range(start, original.ends[start] + 1)]
    random.shuffle(places)
    for at in places:
        try:
            word = count and plant(original, at, random)
        except EncodingError:
            continue
        if word:
            count -= 1
            try:
                check(original, lift(Planted(kernel, at, word)), settled=True)
            except Rejected as error:
                yield original, at, word, error.reason
            else:
                yield original, at, word, None


def waits_for_nothing(original, at, word):
    """Whether nothing could be pending on the scoreboard whose wait was dropped."""
    board = (original.controls[at].wait ^ Control.of(word).wait).bit_length() - 1
    state = Scoreboards(original, timings_of(original)).state(at)
    return not state[-1] & ~state[board]
