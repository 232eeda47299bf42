"""A notebook and its kernel. However its cells were run, the saved file runs from top to bottom."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsray.agent.kernel import Kernel
from dsray.agent.outputs import cut_middle, observe
from dsray.agent.tools.tool import Output, Tool, ToolError, tool_from
from dsray.sandbox.kernels.cells import INPUTS, CellResult, Outcome

_LONGEST_STORED = 100_000  # bytes of one text output. The whole is a file of its own.
_KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
_TO_THE_TOP = f"""import os

if not os.path.isdir("{INPUTS}"):  # paths start from the working folder, which is above this one
    os.chdir("..")"""


@dataclass
class Cell:
    number: int
    source: str
    outcome: Outcome | None = None  # None for a note
    outputs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def runs(self) -> bool:
        """Whether the cell is run. One that hung or killed its kernel is kept as text."""
        return self.outcome in ("ok", "error")


class Notebook:
    """Cells and their kernel. `name` goes into figures' names, and `prepare` may change or refuse code."""

    def __init__(self, kernel: Kernel, workspace: Path | None, name: str, prepare: Callable[[str], str] = str) -> None:
        self.cells: list[Cell] = []
        self.kernel = kernel
        self.last = CellResult("ok")
        self.seconds = 0.0
        self._workspace, self._name, self._prepare = workspace, name, prepare
        self._numbers = 0
        self._in_order = True  # the kernel's state is what running from the top would give
        self._changing = threading.Lock()

    @property
    def code(self) -> str:
        return "\n\n".join(f"# %% Cell {cell.number}\n{cell.source}" for cell in self.cells if cell.outcome == "ok")

    def tools(self, editing: bool) -> list[Tool]:
        more = (self.edit_cell, self.run_cell, self.add_note, self.show_cells) if editing else ()
        return [tool_from(function) for function in (self.run_python, *more)]

    def run_python(self, code: str) -> Output:
        """Add a cell of Python to the notebook and run it. Variables are kept between cells."""
        return self._run(self._add(self._prepare(code)))

    def edit_cell(self, number: int, code: str) -> Output:
        """Replace a cell's code and run it again. Empty code deletes the cell."""
        cell, self._in_order = self._find(number), False
        if not code.strip():
            self.cells.remove(cell)
            return Output(f"Cell {number} is deleted.")
        cell.source = code.strip()
        return Output(f"Note {number} is changed.") if cell.outcome is None else self._run(cell)

    def run_cell(self, number: int) -> Output:
        """Run a cell again."""
        return self.edit_cell(number, self._find(number).source)

    def add_note(self, markdown: str) -> str:
        """Add a Markdown cell, to explain a finding."""
        return f"Note {self._add(markdown).number} is added."

    def show_cells(self) -> str:
        """List the notebook's cells, with their numbers."""
        listed = (f"[{cell.number}] ({cell.outcome or 'note'})\n{cut_middle(cell.source, 600)}" for cell in self.cells)
        return "\n".join(listed) or "There are no cells."

    def check_from_top(self) -> str | None:
        """Run it in a new kernel if cells were edited or cut off. Returns the error of a cell that then broke."""
        if self._in_order:
            return None
        self.kernel.reset()
        self._in_order, broken = True, None
        for cell in [cell for cell in self.cells if cell.runs]:
            worked = cell.outcome == "ok"
            try:
                self._run(cell)
            except ToolError as error:
                broken = broken or (str(error) if worked else None)
        return broken

    def load(self, path: Path) -> None:
        """Go on from a saved notebook. Its cells are replayed when the kernel is first needed."""
        import nbformat

        for stored in nbformat.read(path, as_version=4)["cells"]:
            cell = self._add(stored["source"])
            cell.outcome, cell.outputs = stored["metadata"]["dsray"]["outcome"], stored.get("outputs", [])
        self.kernel.reset([cell.source for cell in self.cells if cell.runs])

    def serialise(self, in_subfolder: bool) -> bytes:
        import nbformat

        with self._changing:
            cells = [_stored(cell, count) for count, cell in enumerate(self.cells, 1)]
        first = [_stored(Cell(0, _TO_THE_TOP, "ok"), 0)] if in_subfolder else []
        content = {"nbformat": 4, "nbformat_minor": 5, "metadata": _KERNEL, "cells": first + cells}
        return str(nbformat.writes(nbformat.from_dict(content))).encode(errors="replace")

    def _add(self, source: str) -> Cell:
        with self._changing:
            self._numbers += 1
            self.cells.append(cell := Cell(self._numbers, source.strip()))
        return cell

    def _find(self, number: int) -> Cell:
        if cell := next((cell for cell in self.cells if cell.number == number), None):
            return cell
        raise ToolError(f"There is no cell {number}. The cells are {[cell.number for cell in self.cells][-40:]}.")

    def _run(self, cell: Cell) -> Output:
        cell.outcome, cell.outputs = "interrupted", []  # as it is saved, if the run stops now
        self.last = result = self.kernel.execute(cell.source)
        self.seconds += result.seconds
        cell.outcome, cell.outputs = result.outcome, [_shortened(output) for output in result.outputs]
        self._in_order &= result.outcome != "interrupted"
        seen = observe(result, self._workspace, f"{self._name}cell{cell.number}")
        if result.outcome != "ok":
            raise ToolError(f"Cell {cell.number} failed:\n{seen.text}")
        return Output(f"Cell {cell.number}:\n{seen.text}", seen.images)


def _shortened(output: dict[str, Any]) -> dict[str, Any]:
    if "text" in output:
        return output | {"text": cut_middle(output["text"], _LONGEST_STORED)}
    if "text/plain" in output.get("data", ()):
        return output | {
            "data": output["data"] | {"text/plain": cut_middle(output["data"]["text/plain"], _LONGEST_STORED)}
        }
    return output


def _stored(cell: Cell, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {"dsray": {"outcome": cell.outcome}}
    stored = {"id": f"cell-{cell.number}", "source": cell.source, "metadata": metadata}
    if not cell.runs:
        return stored | {"cell_type": "raw" if cell.outcome else "markdown"}
    if cell.outcome == "error":  # what it did before the error may be needed, so it runs, and Jupyter goes on
        metadata["tags"] = ["raises-exception"]
    return stored | {"cell_type": "code", "execution_count": count, "outputs": cell.outputs}
