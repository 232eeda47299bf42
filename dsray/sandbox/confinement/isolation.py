"""Shuts the current process in, before it runs anything that a candidate made."""

import contextlib
import os
import resource
import tempfile
from pathlib import Path

from dsray.sandbox.confinement.landlock import confine
from dsray.sandbox.confinement.namespaces import SHARED_MEMORY, enter_namespaces, start_loopback


def isolate(
    scratch: Path,
    readable: list[Path] | None,
    namespaces: bool,
    memory: int,
    network: bool,
    gpu: bool = False,
    loopback: bool = False,
) -> None:
    """Confine this process, before NumPy or Arrow start threads. `readable` is None where there is no Landlock."""
    if readable is not None and len(list(Path("/proc/self/task").iterdir())) > 1:
        raise RuntimeError("this process can't be confined, because it has started threads that would stay outside")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # if the machine runs out of memory, the kernel should take this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    if namespaces:
        enter_namespaces(scratch, memory, network, gpu, readable or ())
    if loopback := loopback and namespaces and not network:  # its own network has nothing else to reach
        start_loopback()
        os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if readable is not None:
        confine(readable, [scratch] + ([SHARED_MEMORY] if namespaces else []), network or loopback, gpu)
