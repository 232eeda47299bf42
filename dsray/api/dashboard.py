"""What `dsray sync` and `dsray ui` do."""

import signal
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.utils.urls import without_password
from dsray.journal.folder import RunFolder
from dsray.report.terminal import Terminal, short
from dsray.tracking.server import free_port, serving
from dsray.tracking.settings import is_server, sqlite_file, tracking_uri
from dsray.tracking.sync import Pages, sync


def sync_runs(path: Path, terminal: Terminal) -> None:
    home, runs = _runs_in(path)
    if not runs:
        raise DsrayError(f"{path} holds no run. Give a run folder, or the folder that holds some.")
    store = tracking_uri(home)
    for folder in runs:
        _sync(folder, store)
        terminal.say(f"{short(folder.path)} is up to date in {without_password(store)}")


def show_dashboard(path: Path, port: int | None, terminal: Terminal) -> None:
    """Serve MLflow's dashboard until the user stops it. If the store is a server, only print its links."""
    home, runs = _runs_in(path)
    store = tracking_uri(home)
    if (file := sqlite_file(store)) and not (runs or file.exists()):
        raise DsrayError(f"{path} holds no run. Give a run folder, or the folder that holds some.")
    port = None if is_server(store) else free_port(port)
    terminal.say(f"Opening {without_password(store)}", "dim")
    pages = _sync(runs[-1], store) if runs else None
    if port is None:
        _show_links(without_password(store).rstrip("/"), pages, terminal)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with serving(f"sqlite:///{file}" if file else store, port) as (address, server):
            _show_links(address, pages, terminal)
            terminal.say("It has no login, and only this machine can reach it. Ctrl-C stops it.", "dim")
            if server.wait():
                raise DsrayError(f"MLflow's server stopped with status {server.returncode}. Start it again.")
    except KeyboardInterrupt:
        return


def _runs_in(path: Path) -> tuple[Path, list[RunFolder]]:
    """Return the folder that holds the runs, and those that have begun, the latest last."""
    path = path.expanduser().resolve()
    is_run = RunFolder(path).journal.is_file()
    journals = [RunFolder(path).journal] if is_run else path.glob("*/journal.jsonl")
    begun = sorted((file for file in journals if file.stat().st_size), key=lambda file: file.stat().st_mtime)
    return path.parent if is_run else path, [RunFolder(file.parent) for file in begun]


def _sync(folder: RunFolder, store: str) -> Pages:
    from dsray.results.view import RunView

    current = folder.report.exists() and folder.report.stat().st_mtime >= folder.journal.stat().st_mtime
    if not current and (run := RunView(folder.path)).state != "running":
        run.report()
    return sync(folder, store)


def _show_links(address: str, pages: Pages | None, terminal: Terminal) -> None:
    terminal.say(f"Dashboard   {address}")
    if pages:
        terminal.say(f"The run     {address}/{pages.run}", "bold")
        terminal.say(f"Its nodes   {address}/{pages.nodes}", "bold")
