"""What a confined process needs to use a GPU, and a check that it has it."""

from pathlib import Path

PROBE = """
import ctypes
import importlib.util

cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
if status := cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
    raise SystemExit(f"CUDA error {status}")
# The driver can work, and still be too old for this build of torch, or the GPU may be.
if importlib.util.find_spec("torch"):
    import torch

    if torch.version.cuda:
        try:
            ones = torch.ones(8, 8, device="cuda")
            (ones @ ones).relu().sum().item()
        except Exception as error:
            cause = (str(error).strip().splitlines() or [""])[0]
            raise SystemExit(f"torch {torch.__version__} does not suit this GPU or its driver: {cause}") from None
"""


def devices() -> list[Path]:
    """Return the GPUs' device files. There are none where GPUs are only declared. `dxg` is WSL's."""
    return [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]


def are_open() -> bool:
    """Return whether this process has a GPU's device file open, as it does once it has started CUDA."""
    files = {device.resolve() for device in devices()}
    return bool(files) and any(handle.resolve() in files for handle in Path("/proc/self/fd").iterdir())
