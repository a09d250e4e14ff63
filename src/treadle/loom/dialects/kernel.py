"""The `kernel` dialect: kernels, launches, coordinates, barriers and collectives."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import (
    CACHE,
    COMBINING,
    ORDERINGS,
    RETAIN,
    SPACE,
    TARGET,
    WHERE,
)

_ENTRY = (
    f"{RETAIN}{TARGET}(? export($export_symbol:string)?)"
    "(? linkage($export_linkage:default|dso_local)?) @symbol$arguments(0)"
)
_DEVICE = f" launch$arguments(1)$no_returns{WHERE}"
_BARRIER = f"{SPACE} scope($scope:subgroup|workgroup) ordering($ordering:{ORDERINGS})"
_CLUSTERS = "cluster_size?:int, cluster_stride?:int"
_SCAN = "mode:inclusive|exclusive, direction:forward|reverse"
_SAME = ": T(value) => T(value)"
_POLICY = CACHE.replace("?", "")
_DIRECTION = f"{{{_POLICY}, direction:global_to_workgroup|workgroup_to_global}}"
_ENDS = "T(source) to T(dest)"

_COORDINATES = {
    "workitem.id": "This work-item's place in its workgroup.",
    "workitem.dispatch.id": "This work-item's place in the whole launch.",
    "workgroup.id": "This workgroup's place in the launch.",
    "workgroup.size": "The number of work-items in a workgroup, along an axis.",
    "workgroup.count": "The number of workgroups in the launch, along an axis.",
    "cluster.id": "The place in the launch of this workgroup's cluster.",
    "cluster.workgroup.id": "This workgroup's place in its cluster.",
    "cluster.size": "The number of workgroups in a cluster, along an axis.",
    "cluster.count": "The number of clusters in the launch, along an axis.",
}
_FLAT_COORDINATES = {
    "subgroup.id": "This subgroup's place in its workgroup.",
    "subgroup.count": "The number of subgroups in a workgroup.",
    "subgroup.size": "The number of lanes in a subgroup.",
    "subgroup.lane.id": "This work-item's lane. Work-items fill subgroups in order, x fastest.",
    "cluster.workgroup.flat_id": "This workgroup's place in its cluster, as one number.",
}

_KERNEL = """\
kernel.def @mark(%n: index) {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%n, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
} launch(%value: f32, %data: buffer) {
  %base = index.constant 0 : offset
  %cells = buffer.view %data[%base] : buffer -> view<64xf32>
  %group = kernel.workgroup.id<x> : index
  view.store %value, %cells[%group] : f32, view<64xf32>
  kernel.return
}"""
_GROUP = """\
kernel.launch.%s {
  kernel.launch @clear[%%n](%%data) : [index](buffer)
  kernel.launch @clear[%%n](%%other) : [index](buffer)
}"""
_SPLIT = """\
%phase = kernel.barrier.arrive<workgroup> scope(workgroup) ordering(acq_rel) -> kernel.barrier.phase
kernel.barrier.wait %phase : kernel.barrier.phase"""
_EMPTY_GROUP = """\
%group = kernel.async.group -> kernel.async.group
kernel.async.wait %group {newer_groups = 0} : kernel.async.group"""
_DESCRIBE = (
    "%descriptor = kernel.tensor.lds.descriptor dgroups(%p, %words) : vector<4xi32>, vector<8xi32>"
    " -> kernel.tensor.lds.descriptor"
)


def _transfer(name: str, operands: str, types: str, direction: str = "") -> str:
    """An example that starts an asynchronous copy and waits for it."""
    return (
        f"%token = kernel.async.{name} {operands} {{cache_scope = cu, cache_temporal = regular"
        f"{direction}}} : {types} -> kernel.async.token\n"
        "%group = kernel.async.group %token : kernel.async.token -> kernel.async.group\n"
        "kernel.async.wait %group {newer_groups = 0} : kernel.async.group"
    )


_INWARD = ", direction = global_to_workgroup"
_PAIR = "view<4xf32> to view<4xf32>"
_SLOTS = "view<4xf32> to view<64x4xf32>"
_DESCRIBED = f"{_PAIR}, kernel.tensor.lds.descriptor"

ROWS = [
    row("kernel.def", f"{_ENTRY} $region(0){_DEVICE} $region(1)",
        "A kernel. The first region turns the workload into a launch geometry on the host; the "
        "second is what each work-item runs. Neither sees the other's values.",
        _KERNEL, effect="write"),
    row("kernel.decl", f"{_ENTRY}{_DEVICE}",
        "A kernel that is defined elsewhere.",
        "kernel.decl @scale(%n: index) launch(%factor: f32, %data: buffer)", effect="write"),
    row("kernel.entry.decl", f"{RETAIN}{TARGET} @symbol$arguments(0)$no_returns",
        "A device entry point that has no launch calculation, for `kernel.dispatch`.",
        "kernel.entry.decl @prebuilt(%data: buffer)", effect="write"),
    row("kernel.launch.config",
        " workgroups(%workgroup_count_x, %workgroup_count_y, %workgroup_count_z)"
        " workgroup_size(%workgroup_size_x, %workgroup_size_y, %workgroup_size_z)"
        "(? cluster_size(%workgroup_cluster_size_x, %workgroup_cluster_size_y,"
        " %workgroup_cluster_size_z)?) : T(workgroup_count_x)",
        "Ends a kernel's host region with the number of workgroups and their size.",
        _KERNEL, effect="terminator"),
    row("kernel.return", "",
        "Ends a kernel's body.",
        _KERNEL, effect="terminator"),
    row("kernel.exit", " %condition : T(condition)(? $region(0, kernel.return)?)",
        "Ends the work-item if the condition holds, after running the region if there is one. It "
        "stands at the top level of a kernel's body.",
        "kernel.exit %flag : i1", effect="write"),
    row("kernel.assert", " %condition(? $message:string?) : T(condition)",
        "Stops the launch with an error if the condition is false.",
        'kernel.assert %flag "the row is too long" : i1', effect="write"),
    row("kernel.launch",
        " @callee(?[%workloads...]?)(%arguments...) : (?[T(workloads)]?)(T(arguments))",
        "Runs a kernel. The values in brackets go to its host region, and a tensor or a view may "
        "stand for a `buffer`.",
        "kernel.launch @clear[%n](%data) : [index](buffer)", effect="write"),
    row("kernel.dispatch",
        " @callee[%workgroup_counts...](%arguments...)(? workgroup_size(%workgroup_size...)?)"
        " : [T(workgroup_counts)](T(arguments))",
        "Runs a device entry point with one to three explicit workgroup counts.",
        "kernel.dispatch @entry[%n](%data) : [index](buffer)", effect="write"),
    row("kernel.launch.serial", " $region(0, kernel.launch.yield)",
        "Launches that run one after another.",
        _GROUP % "serial", effect="write"),
    row("kernel.launch.concurrent", " $region(0, kernel.launch.yield)",
        "Launches that may run in any order. All have ended before the next op starts.",
        _GROUP % "concurrent", effect="write"),
    row("kernel.launch.yield", "",
        "Ends a group of launches. The text leaves it out.",
        _GROUP % "serial", effect="terminator"),
    *(row(f"kernel.{name}", "<$dimension:x|y|z> : T(result)", doc, f"%r = kernel.{name}<x> : index")
      for name, doc in _COORDINATES.items()),
    *(row(f"kernel.{name}", " : T(result)", doc, f"%r = kernel.{name} : index")
      for name, doc in _FLAT_COORDINATES.items()),
    row("kernel.barrier", _BARRIER,
        "Waits for every work-item of the subgroup or workgroup, and orders accesses to the named "
        "memory.",
        "kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)", effect="write"),
    row("kernel.barrier.arrive", f"{_BARRIER} -> T(result)",
        "The first half of a barrier: says that this work-item has come, and goes on.",
        _SPLIT, effect="write"),
    row("kernel.barrier.wait", " %phase : T(phase)",
        "The second half of a barrier: waits until all have arrived.",
        _SPLIT, effect="write"),
    row("kernel.subgroup.shuffle",
        "<$mode:xor|up|down|index> %value, %offset, %width : T(value), T(offset), T(width)"
        " => T(value), i1",
        "The value of another lane in a segment of `width` lanes: lane ^ offset, lane - offset, "
        "lane + offset or lane `offset`. The second result says whether that lane took part.",
        "%theirs, %valid = kernel.subgroup.shuffle<xor> %x, %a, %b : f32, i32, i32", effect="read"),
    row("kernel.subgroup.broadcast", " %value from %lane : T(value), T(lane) => T(value)",
        "The value that one lane holds.",
        "%shared = kernel.subgroup.broadcast %x from %a : f32, i32", effect="read"),
    row("kernel.subgroup.broadcast.first", f" %value {_SAME}",
        "The value that the first active lane holds.",
        "%shared = kernel.subgroup.broadcast.first %x : f32", effect="read"),
    row("kernel.subgroup.reduce", f"<{COMBINING}> %value {{{_CLUSTERS}}} {_SAME}",
        "Combines a value over the active lanes, or over each cluster of them, and gives all of "
        "them the answer.",
        "%total = kernel.subgroup.reduce<addf> %x {cluster_size = 16} : f32", effect="read"),
    row("kernel.subgroup.scan", f"<{COMBINING}> %value {{{_CLUSTERS}, {_SCAN}}} {_SAME}",
        "Combines the values of the lanes before this one (after it, for `reverse`), and its own "
        "if `inclusive`.",
        "%prefix = kernel.subgroup.scan<addi> %a {direction = forward, mode = inclusive} : i32",
        effect="read"),
    row("kernel.workgroup.reduce", f"<{COMBINING}> %value {_SAME}",
        "Combines a value over the workgroup, and gives every work-item the answer.",
        "%total = kernel.workgroup.reduce<addf> %x : f32", effect="read"),
    row("kernel.workgroup.scan", f"<{COMBINING}> %value {{{_SCAN}}} {_SAME}",
        "Like `kernel.subgroup.scan`, over the workgroup.",
        "%prefix = kernel.workgroup.scan<addi> %a {direction = forward, mode = exclusive} : i32",
        effect="read"),
    *(row(f"kernel.{group}.vote.{word}", " %predicate : T(predicate) => i1",
          f"Whether the predicate holds for {amount} of the {group}'s active work-items.",
          f"%r = kernel.{group}.vote.{word} %flag : i1", effect="read")
      for group in ("subgroup", "workgroup")
      for word, amount in (("any", "at least one"), ("all", "each"))),
    row("kernel.subgroup.vote.ballot", " %predicate : T(predicate) -> T(result)",
        "A mask with a bit for each active lane in which the predicate holds.",
        "%lanes = kernel.subgroup.vote.ballot %flag : i1 -> i64", effect="read"),
    row("kernel.workgroup.vote.count", " %predicate : T(predicate) -> T(result)",
        "The number of work-items in which the predicate holds.",
        "%votes = kernel.workgroup.vote.count %flag : i1 -> i32", effect="read"),
    row("kernel.subgroup.active.mask", " : T(result)",
        "A mask with a bit for each active lane.",
        "%lanes = kernel.subgroup.active.mask : i64", effect="read"),
    row("kernel.subgroup.match.any", " %value : T(value) -> T(result)",
        "A mask of the active lanes that hold the same value as this one.",
        "%peers = kernel.subgroup.match.any %a : i32 -> i64", effect="read"),
    row("kernel.subgroup.match.all", " %value : T(value) -> T(results)",
        "The mask of active lanes and `true` if they all hold one value; else 0 and `false`.",
        "%lanes, %same = kernel.subgroup.match.all %a : i32 -> i64, i1", effect="read"),
    row("kernel.async.copy", f" %source to %dest {_DIRECTION} : {_ENDS} -> T(result)",
        "Starts a copy between global and workgroup memory.",
        _transfer("copy", "%far to %near", _PAIR, _INWARD), effect="write"),
    row("kernel.async.copy.mask",
        f" %source to %dest, %predicate {_DIRECTION} : {_ENDS}, T(predicate) -> T(result)",
        "Like `kernel.async.copy`, but moves nothing where the predicate is false.",
        _transfer("copy.mask", "%far to %near, %flag", f"{_PAIR}, i1", _INWARD), effect="write"),
    row("kernel.async.gather", f" %source to %dest {{{_POLICY}}} : {_ENDS} -> T(result)",
        "Starts a copy from each lane's global view to that lane's row of a workgroup view.",
        _transfer("gather", "%far to %slots", _SLOTS), effect="write"),
    row("kernel.async.gather.mask",
        f" %source to %dest, %predicate {{{_POLICY}}} : {_ENDS}, T(predicate) -> T(result)",
        "Like `kernel.async.gather`, but moves nothing where the predicate is false.",
        _transfer("gather.mask", "%far to %slots, %flag", f"{_SLOTS}, i1"), effect="write"),
    row("kernel.async.cluster.gather",
        f" %source to %dest using %cluster_mask {{{_POLICY}}} : {_ENDS}, T(cluster_mask)"
        " -> T(result)",
        "Starts a copy from global memory to each workgroup of the cluster that the mask names.",
        _transfer("cluster.gather", "%far to %near using %a", f"{_PAIR}, i32"), effect="write"),
    row("kernel.async.cluster.gather.mask",
        f" %source to %dest using %cluster_mask, %predicate {{{_POLICY}}}"
        f" : {_ENDS}, T(cluster_mask), T(predicate) -> T(result)",
        "Like `kernel.async.cluster.gather`, but moves nothing where the predicate is false.",
        _transfer("cluster.gather.mask", "%far to %near using %a, %flag", f"{_PAIR}, i32, i1"),
        effect="write"),
    row("kernel.tensor.lds.descriptor", " dgroups(%dgroups...) : T(dgroups) -> T(result)",
        "Bundles the two or four groups of words that describe an AMD tensor transfer.",
        _DESCRIBE),
    *(row(f"kernel.async.tensor.{name}",
          f" %source to %dest using %descriptor {{{_POLICY}}} : {_ENDS}, T(descriptor)"
          " -> T(result)",
          f"Starts a described transfer {way} workgroup memory.",
          f"{_DESCRIBE}\n" + _transfer(f"tensor.{name}", f"{ends} using %descriptor", _DESCRIBED),
          effect="write")
      for name, way, ends in (("load.to.lds", "into", "%far to %near"),
                              ("store.from.lds", "out of", "%near to %far"))),
    row("kernel.async.group", "(? %tokens... : T(tokens)?) -> T(result)",
        "Gathers started copies into a group to wait for.",
        _EMPTY_GROUP, effect="write"),
    row("kernel.async.wait", " %group {newer_groups:int} : T(group)",
        "Waits for a group of copies. `newer_groups` counts later ones that may stay in flight.",
        _EMPTY_GROUP, effect="write"),
]  # fmt: skip
