"""Turns a cell's outputs into what the model sees, and saves its figures and long texts."""

import base64
import binascii
import contextlib
import re
from pathlib import Path
from typing import Any

from dsray.agent.tools.tool import Image, Output
from dsray.sandbox.kernels.cells import PLOTLY, RESULTS, CellResult
from dsray.sandbox.kernels.files import write_pieces

FIGURES, OUTPUTS = f"{RESULTS}/figures", f"{RESULTS}/outputs"

_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_IMAGES = {"image/png": "png", "image/jpeg": "jpg"}


def cut_middle(text: str, most: int, hint: str = "") -> str:
    """Shorten a text to `most` bytes, by leaving out its middle."""
    if len(content := text.encode(errors="replace")) <= most:
        return text
    mark = f"\n[... {len(content) - most:,} bytes cut{hint} ...]\n"
    half = max(20, (most - len(mark)) // 2)
    return content[:half].decode(errors="ignore") + mark + content[-half:].decode(errors="ignore")


def keep_whole(text: str, most: int, workspace: Path | None, name: str) -> str:
    """Cut, with the place of the whole text if there is a workspace to save it in."""
    if workspace is None or len(content := text.encode(errors="replace")) <= most:
        return cut_middle(text, most)
    write_pieces(workspace, [(path := f"{OUTPUTS}/{name}.txt", 0, content)])
    return cut_middle(text, most, f"; all of it is in {path}")


def text_of(output: dict[str, Any]) -> str:
    if output["output_type"] == "error":
        trace, headline = _ESCAPES.sub("", "\n".join(output["traceback"])).strip(), output["ename"]
        return trace if headline in trace else f"{trace}\n{headline}: {output['evalue']}"
    data = output.get("data", {})
    return _ESCAPES.sub("", output.get("text") or data.get("text/markdown") or data.get("text/plain", ""))


def observe(result: CellResult, workspace: Path | None, name: str) -> Output:
    """`name` is unique to the cell, so running it again replaces its figures."""
    parts, images, figures = [], [], 0
    for stale in (workspace / FIGURES).glob(f"{name}-*") if workspace else ():
        stale.unlink()
    for output in result.outputs:
        data = output.get("data", {})
        kind = next((kind for kind in (*_IMAGES, PLOTLY) if kind in data), None)
        if kind is None or workspace is None:
            parts.append(text_of(output).rstrip("\n"))
            continue
        figures += 1
        path = f"{FIGURES}/{name}-{figures}.{_IMAGES.get(kind, 'html')}"
        with contextlib.suppress(binascii.Error, ValueError, TypeError, AttributeError, OSError):
            if kind == PLOTLY:
                parts.append(f"[Plotly figure, saved as {path}: {_save_plotly(data[kind], workspace / path)}]")
            else:
                images.append(Image(kind, base64.b64decode(data[kind])))
                write_pieces(workspace, [(path, 0, images[-1].content)])
                parts.append(f"[Figure, saved as {path}]")
    return Output("\n".join(filter(None, [*parts, result.note])) or "It ran, and printed nothing.", tuple(images))


def _save_plotly(figure: dict[str, Any], path: Path) -> str:
    """Save a Plotly figure, and return a description, since only a browser could draw it."""
    import plotly.io

    drawn = {"data": figure.get("data", []), "layout": figure.get("layout", {})}
    path.parent.mkdir(parents=True, exist_ok=True)
    plotly.io.write_html(drawn, path, validate=False, include_plotlyjs="directory")
    axes = [drawn["layout"], *(drawn["layout"].get(axis, {}) for axis in ("xaxis", "yaxis"))]
    titles = [
        f"{role} {text!r:.80}"
        for role, axis in zip(("title", "x", "y"), axes, strict=True)
        if (text := axis.get("title", {}).get("text"))
    ]
    kinds = sorted({str(trace.get("type", "scatter"))[:20] for trace in drawn["data"]})
    return ", ".join([f"{len(drawn['data'])} trace(s) of {' and '.join(kinds)}", *titles])
