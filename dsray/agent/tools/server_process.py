"""Runs an MCP server, and ends all that it started when it exits, is told to stop, or the driver is killed."""

import os
import signal
import subprocess
import sys
import time

from dsray.sandbox.reaper import adopt_orphans, kill_descendants


def main() -> None:
    driver, command = int(sys.argv[1]), sys.argv[2:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    adopt_orphans()
    try:
        server = subprocess.Popen(command)
        os.close(0)  # the pipes are the server's alone, so that its death closes them
        os.close(1)
        while server.poll() is None and os.getppid() == driver:
            time.sleep(0.1)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_descendants()
