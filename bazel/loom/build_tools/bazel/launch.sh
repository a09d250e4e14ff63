#!/bin/sh
# Usage: launch.sh MODULE ARGUMENTS...
# Runs the command in treadle.cli.MODULE with the files beside this one, and none of the machine's.
python="${0%/*}/python"
case "$python" in /*) ;; *) python="$PWD/$python" ;; esac
export PYTHONHOME="$python" PYTHONPATH="$python/packages" PYTHONHASHSEED=0 PYTHONUTF8=1
export PYTHONDONTWRITEBYTECODE=1
export LD_LIBRARY_PATH="$python/shared${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# No folder can be made under /dev/null, so a build action keeps no cache.
export TREADLE_CACHE_DIR="${TEST_TMPDIR:-/dev/null}/cache"
exec "$python/bin/python" -S -P -c '
import importlib, sys
sys.exit(importlib.import_module("treadle.cli." + sys.argv.pop(1)).main())
' "$@"
