"""The rows of a benchmark run, for people."""

from __future__ import annotations

import sys
from textwrap import indent

from treadle.checks.reports import Report, score
from treadle.cli.checking import assignments, describe_failure
from treadle.support.timing import readable
from treadle.support.wording import counted

_WARNINGS = {
    "short_measured_duration": "measured for under 1 ms",
    "single_logical_operation_batch": "one operation per batch",
    "low_physical_dispatch_sample_count": "under 100 dispatches",
    "sub_microsecond_logical_operation": "under 1 us, so mostly the cost of a call",
    "unstable_p90_to_p50": "unsteady times",
}


def show_fault(row: Report) -> None:
    """Tell stderr what went wrong, if the row is about that."""
    failure = row.get("benchmark_result", {}).get("failure", {})
    if row["row"] == "failure":
        text = row["message"]
    elif row["row"] == "sample" and not row["sample_result"]["passed"]:
        text = describe_failure(row["sample_result"])
    elif failure.get("stage") == "measure":
        text = failure["message"]
    else:
        return
    print(text, file=sys.stderr, flush=True)


def show_row(row: Report, dry_run: bool) -> None:
    show_fault(row)
    kind = row["row"]
    if kind == "run":
        text = row["source"]
    elif kind == "device":
        text = f"  on {_device(row)}"
    elif kind == "plan" and dry_run:
        text = f"  {_title(row)}: sample {row['case_sample_index']} of @{row['case']}"
    elif "benchmark_result" in row:
        text = indent(_result(row), "  ")
    elif kind == "comparison":
        times = row["p50_ns"]
        text = (
            f"  @{row['benchmark']} runs at {times['speedup']:.3f} times the speed of "
            f"@{row['comparison_group']} ({readable(times['candidate'])} against "
            f"{readable(times['baseline'])})"
        )
    else:
        return
    print(text, flush=True)


def _device(row: Report) -> str:
    if "processor" not in row or row["emulated"]:
        return f"{row['device_uri']}, whose times say nothing of any hardware"
    if "vector_bits" not in row:
        return f"{row['device_uri']} ({row['processor']})"
    threads = f", {counted(row['threads'], 'thread')}" if "threads" in row else ""
    return f"{row['device_uri']} ({row['processor']}, {row['vector_bits']}-bit vectors{threads})"


def _title(row: Report) -> str:
    values = f" ({assignments(row['sample']['parameters'])})" if "sample" in row else ""
    return f"@{row['benchmark']}{values}"


def _result(row: Report) -> str:
    result = row["benchmark_result"]
    if result["state"] == "skipped":
        return f"{_title(row)}: skipped: {result['skip_reason']['display_message']}"
    if result["state"] == "failed":
        return f"{_title(row)}: FAILED, so it has no time"
    measurement, timing = result["measurement"], score(result)
    if "data_cache" in result:
        cache = result["data_cache"]
        copies, size = cache["binding_ring_count"], f"{cache['binding_ring_bytes'] / 2**20:.4g} MiB"
        data = f"data hot, {size}" if copies == 1 else f"data rotated over {copies} copies, {size}"
        unit = "operation"
        batches = counted(timing["count"], "batch", "batches")
        method = f"{batches} of {measurement['logical_operations_per_batch']}; {data}"
    else:
        unit = "whole case"
        method = f"{counted(timing['count'], 'run')}, each with its inputs and expectations"
    spread = ", ".join(f"{name} {readable(timing[name])}" for name in ("min", "p90", "max"))
    lines = [f"{_title(row)}: {readable(timing['p50'])} per {unit}", f"  {spread}; {method}"]
    if warnings := measurement["timing_interpretation"]["warnings"]:
        lines.append(f"  warning: {'; '.join(_WARNINGS[name] for name in warnings)}")
    return "\n".join(lines)
