"""Limits a job to reading the installed software and writing its own folder."""

import ctypes
import os
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import py_landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_net, get_supported_scope
from py_landlock.prctl import set_no_new_privs

from dsray.core.errors import DsrayError
from dsray.sandbox.confinement.gpus import devices

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/proc", "/sys")
_SETTINGS = ("ld.so.cache", "localtime", "passwd", "group", "nsswitch.conf", "os-release", "fonts", "alternatives")
_CERTIFICATES = ("ssl/certs", "pki/tls/certs", "pki/ca-trust")  # the hub's client loads them even offline
_NETWORK_SETTINGS = ("hosts", "resolv.conf", "services")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")

_READ = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
_FILE_RIGHTS = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.EXECUTE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
# Rights that py-landlock doesn't know yet, with the kernel's ABI version that brought each.
_UNIX_SOCKETS, _UNIX_SOCKETS_SINCE = 1 << 16, 9
_UDP, _UDP_SINCE = 1 << 2 | 1 << 3, 10
_CAPABILITIES_VERSION = 0x20080522


def landlock_abi() -> int:
    """Return Landlock's version, or 0 where there is none."""
    try:
        return py_landlock.get_abi_version()
    except (py_landlock.LandlockError, OSError):
        return 0


def landlock_works() -> bool:
    return landlock_abi() > 0


def check_confinement(required: bool, available: bool) -> None:
    if required and not available:
        raise DsrayError(
            "Confinement is required, but this machine has no Landlock, which needs Linux 5.13 or later. "
            "Run elsewhere, or drop require_confinement."
        )


def readable_paths(hidden: Iterable[Path], network: bool) -> list[Path]:
    """Return the installed software, less the hidden paths. `sys.path` won't do: it can hold the user's project."""
    settings = [f"/etc/{name}" for name in _SETTINGS + _CERTIFICATES + _NETWORK_SETTINGS * network]
    python = [sys.prefix, sys.base_prefix, *site.getsitepackages(), site.getusersitepackages()]
    roots = {Path(root).resolve() for root in (*_SYSTEM, *settings, *python, str(Path(__file__).parents[2]))}
    hidden = [path.resolve() for path in hidden]
    roots |= {file for file in _shared_libraries() if not any(map(file.is_relative_to, (*roots, *hidden)))}
    return [path for root in roots if root.exists() for path in all_but(root, hidden)]


def _shared_libraries() -> Iterator[Path]:
    """Yield the libraries on LD_LIBRARY_PATH, where clusters put a GPU's driver. Its folders can hold anything else."""
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    for folder in filter(Path.is_absolute, folders):
        yield from (
            file.resolve() for pattern in ("*.so", "*.so.[0-9]*") for file in folder.glob(pattern) if file.is_file()
        )


def all_but(root: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Yield paths that cover a folder but for the hidden ones. Landlock can only allow, and not deny."""
    if not any(path.is_relative_to(root) for path in hidden):
        yield root
    elif root not in hidden:
        for child in root.iterdir():
            if not child.is_symlink():
                yield from all_but(child, hidden)


def confine(readable: Iterable[Path], writable: Iterable[Path], network: bool, gpu: bool = False) -> None:
    """Limit this process and all that it starts. It can't be undone."""
    abi = py_landlock.get_abi_version()
    everything = int(get_supported_fs(abi)) | _UNIX_SOCKETS * (abi >= _UNIX_SOCKETS_SINCE)
    handled = py_landlock.RulesetAttr()
    handled.handled_access_fs = everything
    handled.handled_access_net = 0 if network else int(get_supported_net(abi)) | _UDP * (abi >= _UDP_SINCE)
    handled.scoped = get_supported_scope(abi)
    rules = py_landlock.create_ruleset(handled)
    grants = [(readable, int(_READ)), ([*writable, *map(Path, _DEVICES)], everything)]
    if gpu:
        grants += [(devices(), int(_READ | _FILE_RIGHTS)), ([Path("/proc")], int(_FILE_RIGHTS))]
    for paths, rights in grants:
        for path in filter(Path.exists, paths):
            rule = py_landlock.PathBeneathAttr()
            rule.allowed_access = rights & everything & (everything if path.is_dir() else int(_FILE_RIGHTS))
            rule.parent_fd = os.open(path, os.O_PATH)
            py_landlock.add_rule(rules, rule)
            os.close(rule.parent_fd)
    set_no_new_privs()
    _drop_capabilities()
    py_landlock.restrict_self(rules, None)
    os.close(rules)


def _drop_capabilities() -> None:
    """Drop all capabilities. Root could otherwise read other processes' environments."""
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, none) != 0:
        raise OSError(ctypes.get_errno(), "could not drop capabilities")
