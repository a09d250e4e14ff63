import pytest

from treadle.loom.effects import written_buffers
from treadle.loom.specialize import specialize
from treadle.loom.text import read

HEAD = """
kernel.def @k() {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
} launch(%a: buffer, %b: buffer, %c: buffer, %flag: i1, %n: index) {
  %start = index.constant 0 : offset
  %size = index.constant 4 : offset
  %one = index.constant 1 : index
  %value = scalar.constant 1 : i32
"""
STORE = """
  %view = buffer.view %target[%start] : buffer -> view<4xi32>
  view.store %value, %view[0] : i32, view<4xi32>
"""
BODIES = {
    "load": (
        """%view = buffer.view %a[%start] : buffer -> view<4xi32>
        %read = view.load<volatile> %view[0] : view<4xi32> -> i32""",
        "",
    ),
    "copy": ("buffer.copy %a[%start], %b[%start], %size", "b"),
    "assume": ("%other, %target = buffer.assume.noalias %a, %b : buffer, buffer" + STORE, "b"),
    "select": ("%target = scf.select %flag, %a, %c : buffer" + STORE, "ac"),
    "if": (
        """%other, %target = scf.if %flag -> (buffer, buffer) {
          scf.yield %a, %b : buffer, buffer
        } else {
          scf.yield %a, %c : buffer, buffer
        }"""
        + STORE,
        "bc",
    ),
    "for": (
        "%x, %y = scf.for %i = [%one to %n step %one](%target = %a : buffer, %next = %c : buffer)"
        + f" -> (buffer, buffer) {{{STORE}scf.yield %next, %target : buffer, buffer\n}}",
        "ac",
    ),
    "while": (
        """%target = scf.while(%before = %a : buffer) -> (buffer) {
          scf.condition %flag, %before : i1, buffer
        } do(%after: buffer) {
          scf.yield %b : buffer
        }"""
        + STORE,
        "ab",
    ),
}


@pytest.mark.parametrize(("body", "written"), BODIES.values(), ids=BODIES)
def test_written_buffers(tmp_path, body, written):
    path = tmp_path / "k.loom"
    path.write_text(f"{HEAD}{body}\nkernel.return\n}}\n")
    kernel = specialize(read(path), "k", {})
    assert written_buffers(kernel) == [name in written for name in "abc"] + [False, False]
