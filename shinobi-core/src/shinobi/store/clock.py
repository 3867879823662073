"""The time as the file system tells it, which may not be this host's."""

import os
import time


def next_tick(path: str) -> int:
    """Touch `path` until its time moves, and return that time in nanoseconds.

    All that was written before the call has an earlier time, and nothing written after it does.
    """
    os.utime(path)
    first = os.stat(path).st_ctime_ns
    pause = 0.0005
    while (now := os.stat(path).st_ctime_ns) == first:
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
        os.utime(path)
    return now
