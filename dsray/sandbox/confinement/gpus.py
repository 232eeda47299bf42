"""What a confined process needs to use a GPU, and a check that it has it."""

from pathlib import Path

PROBE = """
import ctypes

cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
if status := cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
    raise SystemExit(f"CUDA error {status}")
"""


def devices() -> list[Path]:
    """Return the GPUs' device files. There are none where GPUs are only declared. `dxg` is WSL's."""
    return [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]
