"""A model server that holds each request until its reply is written to a file, so that any model can answer.

    python experiments/relay.py FOLDER CALLS TASK OUT [FLAG ...]

runs `dsray run TASK --out OUT` against it. Request 1 appears as FOLDER/01.prompt.md, and is answered by
FOLDER/01.reply.md. After CALLS requests the server reports that no credit is left, and `auto` goes on with recipes.
"""

import itertools
import subprocess
import sys
import time
from pathlib import Path

from scripted_model import Answer, Ask, ScriptedModel

# A slow reply costs the run nothing: it is limited by nodes, and each round of them waits for the last.
UNHURRIED = ("asynchronous=false", "call_timeout=2h", "retry_time=2h", "tool_calls=text", "context_tokens=100000")


class Relay:
    def __init__(self, folder: Path, most_calls: int) -> None:
        self._folder, self._most_calls, self._numbers = folder, most_calls, itertools.count(1)
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, ask: Ask) -> Answer:
        if (number := next(self._numbers)) > self._most_calls:
            return Answer("Insufficient credit", 402)
        prompt, reply = (self._folder / f"{number:02d}.{part}.md" for part in ("prompt", "reply"))
        prompt.write_text("\n\n".join(f"===== {one['role']} =====\n{one['content']}" for one in ask.messages))
        while not (reply.exists() and time.time() - reply.stat().st_mtime > 1):  # it may still be being written
            time.sleep(0.5)
        return Answer(reply.read_text())


if __name__ == "__main__":
    folder, calls, task, out, *flags = sys.argv[1:]
    with ScriptedModel(Relay(Path(folder), int(calls))) as server:
        settings = [word for setting in UNHURRIED for word in ("--set", setting)]
        model = ["--model", "openai/relay", "--api-base", server.url, *settings]
        sys.exit(subprocess.call([sys.executable, "-m", "dsray", "run", task, "--out", out, *model, *flags]))
