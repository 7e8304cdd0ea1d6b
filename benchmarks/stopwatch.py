"""Run the command given after FILE, and write its status, wall time, CPU time and peak memory to FILE.

A process of its own, because Linux counts the memory of the starting process in the peak of the started one.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
    wall = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(sys.argv[1], "w") as file:  # noqa: PTH123 (importing pathlib would add to the peak)
        print(os.waitstatus_to_exitcode(status), wall, usage.ru_utime + usage.ru_stime, peak, file=file)
