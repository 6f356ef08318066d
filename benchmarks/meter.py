"""`python -m benchmarks.meter LOG COMMAND...` runs a command, and prints what its process tree used.

It is a small process of its own because a child's peak memory starts at its parent's.
"""

import json
import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

SAMPLE_EVERY_S = 0.2
WANTED_OPEN_FILES = 10_000
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main(log: str, *command: str) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_OPEN_FILES)), hard))
    tree_sizes = [0]

    def sample() -> None:
        while True:
            time.sleep(SAMPLE_EVERY_S)
            with suppress(psutil.Error):  # one of them has just ended
                tree = psutil.Process().children(recursive=True)
                tree_sizes.append(sum(process.memory_info().rss for process in tree))

    threading.Thread(target=sample, daemon=True).start()
    with open(log, "w") as output:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - started
    # The kernel knows one process's peak exactly; the peak of several together is sampled.
    peak = max(usage.ru_maxrss * MAXRSS_UNIT, *tree_sizes)
    print(json.dumps({"wall_s": wall_s, "cpu_s": usage.ru_utime + usage.ru_stime, "peak_mb": peak / 1e6}))
    sys.exit(1 if status else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
