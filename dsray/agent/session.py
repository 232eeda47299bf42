"""What one node works with: its workspace, its notebooks, its calls, and the log of its steps."""

import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsray.agent.kernel import Kernel
from dsray.agent.notebook import Notebook
from dsray.agent.outputs import cut_middle
from dsray.agent.toolkit import Toolkit
from dsray.agent.transcript import NodeTranscript
from dsray.core.events import Acted, Event
from dsray.core.node import Node
from dsray.core.options import Options
from dsray.core.utils.files import write_durably
from dsray.core.utils.strings import one_line
from dsray.journal.folder import RunFolder
from dsray.llm.messages import BYTES_PER_TOKEN, Messages
from dsray.llm.model import CallSettings, Model, NoReply, Transcript
from dsray.llm.prompts import Prompts
from dsray.sandbox.kernels.cells import INPUTS, RESULTS
from dsray.sandbox.kernels.files import write_pieces
from dsray.workers.cluster import Closed
from dsray.workers.kernel_pool import KernelPool

NOTEBOOK, CODE, STEPS_LOG = "notebook.ipynb", "code", "steps.log"


@dataclass
class RunResources:
    """What all of a run's nodes share. `show` is given each step whole."""

    options: Options
    folder: RunFolder
    model: Model
    prompts: Prompts
    kernels: KernelPool
    toolkit: Toolkit
    record: Callable[[Event], None]
    show: Callable[[Acted, str], None]
    _open: set["NodeSession"] = field(default_factory=set)
    _changed: threading.Condition = field(default_factory=threading.Condition)
    _closed: bool = False

    def context_tokens(self, role: str = "code") -> int:
        return self.model.sizes(CallSettings(role)).context

    @contextlib.contextmanager
    def session(self, node: Node, workspace: bool = False, base: int | None = None) -> Iterator["NodeSession"]:
        """Open a node's session, in a copy of the workspace of `base`. Notebooks are saved however the node ends."""
        with self._changed:
            if self._closed:
                raise Closed
            self._open.add(session := NodeSession(self, node))
        try:
            if workspace:
                session.make_workspace(base)
            yield session
        finally:
            session.close()
            with self._changed:
                self._open.remove(session)
                self._changed.notify_all()

    def close(self) -> None:
        """End every conversation. One that is stuck in a user's tool is left behind, with its notebook saved."""
        self._closed = True
        self.model.close()
        self.kernels.close()
        with self._changed:
            self._changed.wait_for(lambda: not self._open, 1.5)
            for session in self._open:
                session.close()


class NodeSession:
    def __init__(self, resources: RunResources, node: Node) -> None:
        self.resources, self.node, self.options = resources, node, resources.options
        self.path = resources.folder.node(node.id)
        self.workspace: Path | None = None
        self.transcript: Transcript = NodeTranscript(node, resources.folder, resources.record)
        self.blind = False  # its model has refused an image
        self._notebooks: dict[str, Notebook] = {}
        self._writing, self._closed = threading.Lock(), False
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / STEPS_LOG).unlink(missing_ok=True)  # a resumed node takes its steps again

    def make_workspace(self, base: int | None) -> None:
        folder = self.resources.folder
        shutil.rmtree(workspace := folder.workspace(self.node.id), ignore_errors=True)
        if base is not None:
            shutil.copytree(folder.workspace(base), workspace, copy_function=_link)
        shutil.copytree(folder.inputs, workspace / INPUTS, copy_function=_link, dirs_exist_ok=True)
        (workspace / RESULTS).mkdir(exist_ok=True)
        self.workspace = workspace

    def notebook(
        self, file: str = NOTEBOOK, setup: Sequence[str] = (), prepare: Callable[[str], str] = str
    ) -> Notebook:
        """Open a notebook at `file` in the workspace. `setup` is run first, and is no part of it."""
        kernel = Kernel(self.resources.kernels, self.workspace, self.options.cell_time, setup)
        name = "" if file == NOTEBOOK else f"{Path(file).stem}-"
        return self._notebooks.setdefault(file, Notebook(kernel, self.workspace, name, prepare))

    def ask(self, call_settings: CallSettings, purpose: str, prompt: str) -> str:
        """Ask the model one question, outside any conversation."""
        most = self.resources.model.sizes(call_settings).prompt * BYTES_PER_TOKEN

        def messages(scale: float) -> Messages:
            return [{"role": "user", "content": cut_middle(prompt, int(most * scale))}]

        return self.resources.model.converse(call_settings, purpose, messages, self.transcript).text

    def try_to_ask(self, call_settings: CallSettings, purpose: str, prompt: str) -> str:
        """Ask as `ask` does, but return an empty text if the model gives no usable reply."""
        try:
            return self.ask(call_settings, purpose, prompt)
        except NoReply:
            return ""

    def render(self, prompt: str, /, **variables: Any) -> str:
        return self.resources.prompts.render(prompt, **variables)

    def note(self, agent: str, action: str, summary: str, detail: str, **facts: Any) -> None:
        """Record a step in the journal and the log, and show it."""
        redact = self.resources.model.redact
        names: dict[str, Any] = {
            "agent": agent,
            "action": redact(action[:64]),
            "summary": one_line(redact(summary[:2000]))[:200],
        }
        step, detail = Acted(node=self.node.id, **names, **facts), redact(detail)
        with self._writing:
            if self._closed:
                raise Closed
            with (self.path / STEPS_LOG).open("a", encoding="utf-8") as log:
                log.write(f"## {agent}: {step.action}{' (failed)' if step.failed else ''}\n{detail}\n\n")
        self.resources.record(step)
        self.resources.show(step, detail)

    def save_notebooks(self) -> None:
        for place, (file, notebook) in enumerate(list(self._notebooks.items())):
            if self.workspace and notebook.cells:
                write_pieces(self.workspace, [(file, 0, content := notebook.serialise(in_subfolder="/" in file))])
                if not place:
                    write_durably(self.resources.folder.notebook(self.node.id), content)

    def close(self) -> None:
        with self._writing:
            if self._closed:
                return
            self._closed = True
        for notebook in list(self._notebooks.values()):
            notebook.kernel.close()
        self.save_notebooks()
        if self.workspace:
            shutil.rmtree(self.workspace / INPUTS, ignore_errors=True)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
