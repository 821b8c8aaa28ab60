import time

import psutil


def wait_until_gone(processes):
    """Returns those that still run after a while."""

    def runs(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [process.cmdline() for process in processes if runs(process)]
