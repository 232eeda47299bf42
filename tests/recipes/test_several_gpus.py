"""Fine-tuning in several processes. There is no GPU here, so they are joined by gloo on CPUs."""

import subprocess
import sys
from pathlib import Path

from recipe_support import catalog_for, media_task
from support import need

from dsray.core.code.needs import read_needs
from dsray.core.utils.extras import has_extra

# In a new interpreter, since forks of one that has run torch can hang.
TRAINS = """
import sys, types
from pathlib import Path
import numpy as np, pandas as pd, torch
from torch import nn
from dsray.recipes.bundler import Bundle
from dsray.recipes.files import part_sources

scratch, facts = Path(sys.argv[1]), dict(PROBLEM="regression", METRIC="rmse", CLASSIFIES=False, MIXED=False, TARGETS=1)
facts |= dict(ABSOLUTE=False, QUANTILE=None, FOLDS=5, ROWS=64, SECONDS=None, PROCESSES=4, BATCH=8, EPOCHS=40)
exec(Bundle("ml/training.py", part_sources(), facts).code(["fine_tune"], False), module := {})
torch.set_num_threads(1)

class Line(nn.Linear):
    width = 4

    def read(self, rows, context, cache=None):
        if cache is not None:
            with open(scratch / f"seen_{torch.distributed.get_rank()}", "a") as seen:
                print(*rows.index, file=seen)
        return torch.tensor(rows.to_numpy("float32"))

    def forward(self, batch, device):
        if self.training:
            (scratch / f"weights_{torch.distributed.get_rank()}").write_text(str(self.weight.tolist()))
        return super().forward(batch)

X = pd.DataFrame({"x": np.linspace(-1, 1, 64)})
context = types.SimpleNamespace(
    gpus=2, device="cpu", scratch=scratch, seconds_left=600, seed=0, classes=0, weights=None, test=X
)
context.params = {"learning_rate": 0.1}
print(abs(module["fine_tune"](Line(1, 4), X, 3 * X.x.to_numpy(), context)(X) - 3 * X.x).max())
"""


def test_processes_share_each_epochs_rows_and_keep_the_same_weights(tmp_path):
    need(has_extra("network"), "needs torch")
    done = subprocess.run([sys.executable, "-c", TRAINS, tmp_path], capture_output=True, text=True, timeout=120)
    assert float(done.stdout.split()[-1]) < 0.2, done.stderr
    first_epoch = [Path(tmp_path, f"seen_{rank}").read_text().split()[:32] for rank in (0, 1)]
    assert sorted(map(int, first_epoch[0] + first_epoch[1])) == list(range(64))
    assert (tmp_path / "weights_0").read_text() == (tmp_path / "weights_1").read_text()


def test_a_long_training_asks_for_the_gpus_that_other_folds_leave(tmp_path):
    need(has_extra("vision"), "needs the vision extra")
    task = media_task(tmp_path, ".png", target="kind")
    for rows, folds, asked in [(45, 1, 1), (100_000, 1, 4), (100_000, 5, 1)]:
        code = catalog_for(task, ["image_tuned"], gpus=4, rows=rows, folds=folds).drafts["image_tuned"]
        assert (read_needs(code).most_gpus, "all_reduce" in code) == (asked, asked > 1)
