"""The environment variables that Ray's processes and jobs get. Keys are left out because nothing lists them."""

import os
import site
from pathlib import Path

_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONPATH", "PYTHONHOME", "OPENBLAS_CORETYPE")
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
# By default an OpenMP thread spins for milliseconds as it waits. On a busy machine that can slow a fit a hundredfold.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "2000"}
# Each job is a new process, and would spend a sixth of its time on page faults if glibc kept handing memory back.
_MALLOC = {"hugetlb": 1, "mmap_threshold": 2**25, "trim_threshold": 2**27, "top_pad": 2**24}
QUICK_MEMORY = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}


def bare_environment(threads: int) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED + _LIBRARY_PATHS if name in os.environ}
    user_packages = {"PYTHONUSERBASE": site.getuserbase()}  # `pip install --user` must survive another HOME
    return inherited | user_packages | own_code() | _BRIEF_SPINNING | dict.fromkeys(_THREAD_LIMITS, str(threads))


def own_code() -> dict[str, str]:
    """Return the variables that let a new interpreter import this copy of dsray, wherever it lies."""
    places = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if (root := str(Path(__file__).parents[2])) in [*places, *site.getsitepackages(), site.getusersitepackages()]:
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, [root, *places]))}
