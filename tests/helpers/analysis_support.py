"""Real kernels and a scripted model, for the tests of analyses. The data is the demo's penguins."""

import json
import re
import subprocess
import time
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
from scripted_model import Answer, ScriptedModel
from support import DSRAY, entries_of, tree_of

import dsray
from dsray.core.events import Limits
from dsray.report.terminal import Terminal
from dsray.runs.start import resume_run

PENGUINS = Path(dsray.__file__).parent / "cli/penguins/train.csv"
MASSES = pd.read_csv(PENGUINS).groupby("species").body_mass_g.mean().round(2)
LOAD = "import pandas as pd\nbirds = pd.read_csv('inputs/train.csv')"
MEAN = "print('mean =', round(birds[birds.species == 'Gentoo'].body_mass_g.mean(), 2))"


def code(text):
    return f"```python\n{text}\n```"


def tool(name, /, **arguments):
    return f"```tool\n{json.dumps({'name': name, 'arguments': arguments})}\n```"


def calls(*made):
    return Answer(None, calls=made)


def echo(ask):
    """The answer holds only what a cell printed."""
    return "Final answer: The mean is {} g.".format(re.findall(r"mean = ([\d.]+)", ask.text)[-1])


def in_turn(*replies):
    left = list(replies)
    return lambda ask: reply(ask) if callable(reply := left.pop(0)) else reply


class Analysis:
    """Runs an agent against a script, and keeps what is worth looking at."""

    def __init__(self, script, out, workflow="simple", question="How heavy is a Gentoo?", data=PENGUINS, **options):
        with ScriptedModel(script) as server:
            usual = {"model": "openai/scripted", "api_base": server.url, "out": out, "quiet": True, "mlflow": False}
            self.result = dsray.Agent(workflow, **usual | options).run(data, question)
        self.asks, self.tree, self.out = server.asks, tree_of(out), out
        self.steps = [entry.event for entry in entries_of(out, "acted")]


def run_again(path):
    """What the notebook prints in a plain Jupyter kernel."""
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(path.parent)}}).execute()
    return "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))


def kill_and_resume(script, out, arguments, fatal):
    """Runs the command until the model is asked what `fatal` matches, kills it, and resumes. Gives each half's asks."""
    process = None

    def until_fatal(ask):
        if process and re.search(fatal, ask.text, re.DOTALL):
            process.kill()
        return script(ask)

    with ScriptedModel(until_fatal) as server:
        flags = ["--model", "openai/scripted", "--api-base", server.url, "--set", "mlflow=false"]
        process = subprocess.Popen([*DSRAY, *map(str, arguments), *flags], stdout=subprocess.PIPE, text=True)
        printed = process.communicate(timeout=240)[0]
        assert process.returncode == -9, printed
        process, first = None, len(server.asks)
        result = resume_run(out, Limits(), {}, Terminal(quiet=True), time.monotonic())
    return result, server.asks[:first], server.asks[first:]


def story_of(out):
    return [(node.step, node.request.stage, node.accepted) for node in tree_of(out).nodes]
