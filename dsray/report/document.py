"""Writes report.html, which needs no other file and no network, and the summary that a notebook shows."""

import functools
import importlib.util
import secrets
import time
from pathlib import Path

import jinja2

from dsray.core.errors import DsrayError, some_of
from dsray.core.utils.files import write_durably
from dsray.core.utils.own_files import write_output
from dsray.core.utils.units import format_duration, format_score
from dsray.core.utils.urls import without_password
from dsray.journal.history import score_of
from dsray.report import words
from dsray.report.behaviour import behaviour_of
from dsray.report.overview import Overview
from dsray.report.payload import packed

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("common.js", "panel.js", "tree.js", "charts.js", "model.js", "table.js", "main.js")


def write_report(overview: Overview, path: Path) -> None:
    behaviour = behaviour_of(overview.folder, tree := overview.history.tree, overview.winner)
    page = _render(
        "report.html.j2",
        overview,
        behaviour=behaviour,
        options={name: _shown(value) for name, value in sorted(tree.options.items()) if value not in (None, [], {})},
        data=packed(overview, behaviour),
        nonce=secrets.token_hex(16),
        style=(_PAGE / "report.css").read_text(encoding="utf-8"),
        script="\n".join((_PAGE / name).read_text(encoding="utf-8") for name in _SCRIPTS),
        plotly=_plotly(),
        written=_date(time.time()),
        started=_date(tree.started),
    )
    try:
        (write_durably if path == overview.folder.report else write_output)(path, page)
    except OSError as error:
        raise DsrayError(f"Can't write {path}: {error.strerror}. Try `dsray report DIR --out FILE`.") from None


def summary_html(overview: Overview) -> str:
    return _render("summary.html.j2", overview)


def _render(template: str, overview: Overview, **more: object) -> str:
    history = overview.history
    return _templates().get_template(template).render(run=overview, history=history, tree=history.tree, **more)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda node: "" if node is None or (value := score_of(node)) is None else format_score(value),
        "percent": lambda share: f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}",
        "state": words.state_of,
        "number": "{:,}".format,
        "duration": format_duration,
        "counted": words.count,
        "some_of": some_of,
    }
    return environment


def _plotly() -> str:
    """Read Plotly's script, without the time that importing its Python side takes."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise DsrayError("The report needs plotly. Install it with `pip install plotly`.")
    return (Path(spec.origin).with_name("package_data") / "plotly.min.js").read_text(encoding="utf-8")


def _shown(option: object) -> str:
    """Return an option's value without any password, since a report gets passed around."""
    return without_password(option) if isinstance(option, str) and "://" in option else str(option)


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))
