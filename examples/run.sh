#!/usr/bin/env bash
# Takes saxpy.loom from source to a checked, timed and deployable AMD kernel.
#
#   run.sh [TARGET [DIR]] [--compile-only]
#
# TARGET is a chip or a family (gfx11-generic by default), and DIR gets the results. The checks run
# on this machine's AMD card, or on the emulator if it has none; --compile-only leaves them out.
# LOOM_FORMAT, LOOM_COMPILE, IREE_TEST_LOOM and IREE_BENCHMARK_LOOM override the tools on PATH.
set -euo pipefail

usage() {
  echo "usage: $0 [TARGET [DIR]] [--compile-only]"
}

places=()
checks=yes
for word in "$@"; do
  case $word in
    --compile-only) checks=no ;;
    -h | --help) usage; exit 0 ;;
    -*) usage >&2; exit 64 ;;
    *) places+=("$word") ;;
  esac
done
if (( ${#places[@]} > 2 )); then
  usage >&2
  exit 64
fi
target=${places[0]:-gfx11-generic}
target=${target#amdgpu:}
out=${places[1]:-build/first-kernel/$target}
source=$(dirname "$0")/saxpy.loom
benchmark=${IREE_BENCHMARK_LOOM:-iree-benchmark-loom}

# Prints a command on stderr, so that its own output can go to a file, and then runs it.
step() {
  { printf '+'; printf ' %q' "$@"; printf '\n'; } >&2
  "$@"
}

mkdir -p -- "$out"
step "${LOOM_FORMAT:-loom-format}" --check "$source"
step "$benchmark" "$source" --dry-run --output="$out/saxpy-plan.json"
step "${LOOM_COMPILE:-loom-compile}" "$source" --root=@saxpy_f32 --target="amdgpu:$target" \
  --output="$out/saxpy.hsaco" --artifact-manifest=summary \
  --compile-report=summary --compile-report-output="$out/saxpy-compile.json"
if [[ $checks == yes ]]; then
  step "${IREE_TEST_LOOM:-iree-test-loom}" "$source" --device=amdgpu >"$out/saxpy-test.json"
  step "$benchmark" "$source" --device=amdgpu --benchmark=@saxpy_64k \
    --measure=dispatch_complete --batch-size=64 --output="$out/saxpy-benchmark.json"
fi
echo "The results are in $out" >&2
