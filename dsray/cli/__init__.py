"""The `dsray` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
import time

from dsray.core.utils.garbage import collect_seldom


def main() -> None:
    began = time.monotonic() - time.process_time()  # the interpreter's own start counts against --time
    collect_seldom()
    try:
        from dsray.cli.execution import execute

        sys.exit(execute(sys.argv[1:], began))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # or Python would spend a second on taking the libraries apart
