"""Runs a free script inside a job that is already confined."""

import subprocess
import sys
from collections import deque
from pathlib import Path

from dsray.core.jobs import ScriptJob


class ScriptFailed(Exception):
    """The message ends with what the script last wrote to its standard error."""


def run_script(job: ScriptJob, scratch: Path, inputs: list[Path]) -> bytes:
    """Run a script in a new interpreter, so that `__main__`, unflushed files and exit handlers work as usual."""
    (scratch / "solution.py").write_text(job.code, encoding="utf-8")
    (scratch / "input").mkdir(exist_ok=True)
    for path in inputs:
        if not (link := scratch / "input" / path.name).is_symlink():
            link.symlink_to(path)
    last_errors: deque[bytes] = deque(maxlen=40)
    with subprocess.Popen([sys.executable, "-u", "solution.py"], stderr=subprocess.PIPE) as script:
        assert script.stderr is not None
        while line := script.stderr.readline(2000):
            sys.stderr.buffer.write(line)
            last_errors.append(line)
    if script.returncode:
        said = b"".join(last_errors).decode(errors="replace").replace(f"{scratch}/", "")
        raise ScriptFailed(f"the script exited with status {script.returncode}\n{said[-6000:]}")
    submission = min((path for path in scratch.glob("submission.*") if path.is_file()), default=None)
    if submission is None:
        return b"\n"
    with submission.open("rb") as file:
        return submission.name.encode(errors="replace") + b"\n" + file.read(job.most_bytes)
