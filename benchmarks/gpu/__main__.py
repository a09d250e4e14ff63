import sys

from benchmarks.gpu.driver import main

sys.exit(main())
