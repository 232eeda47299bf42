import os
import shutil
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from kept_workers import remote_for
from support import need

from dsray.core.options import SandboxOptions
from dsray.core.utils.garbage import collect_seldom
from dsray.workers.local_ray import LocalRay
from dsray.workers.remote import Remote

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, database=None, phases=[Phase.generate]
)
settings.load_profile("quick")

collect_seldom()
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in list(os.environ):  # no test may reach the user's own MLflow or model
    is_model_setting = name == "LLM_MODEL" or name.endswith(("API_KEY", "API_BASE", "BASE_URL", "AUTH_TOKEN"))
    if is_model_setting or name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        del os.environ[name]


SLOWEST = ("extras_recipes", "commands", "tracking", "stages", "cluster", "strategies", "bench", "runs", "recipes")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the two processes end together."""
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def shared_ray():
    """Runs in this process join this Ray, which saves starting one for each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("helpers")), os.pathsep)
        cluster = LocalRay(SandboxOptions(workers=4, threads=1, gpus=2))
    cluster.import_ray()
    cluster.connect()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dsray.workers.slots.Remote", remote_for)
        yield cluster
    cluster.close()


@pytest.fixture
def own_workers(shared_ray, monkeypatch):
    monkeypatch.setattr("dsray.workers.slots.Remote", Remote)


@pytest.fixture
def syncs_here(monkeypatch):
    """A sync changes the environment and the level of logging, and MLflow's tracer keeps its first store."""
    import mlflow

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("logging.disable", lambda level: None)
    mlflow.tracing.reset()


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "needs Chromium")
    from playwright.sync_api import sync_playwright
    from report_speed import chromium

    with sync_playwright() as playwright:
        yield chromium(playwright)


@pytest.fixture(scope="session")
def penguin_kernels(shared_ray):
    from analysis_support import PENGUINS

    from dsray.analysis.questions.tables import LoadedTables
    from dsray.core.options import TaskOptions
    from dsray.workers.kernel_pool import KernelPool

    tables = LoadedTables(PENGUINS.parent, TaskOptions(), print)
    pool = KernelPool(shared_ray, lambda: {"inputs/train.csv": PENGUINS, **tables.files()}, (), 2)
    yield pool
    KernelPool.close(pool)


@pytest.fixture
def warm_kernels(penguin_kernels, monkeypatch):
    """Analyses of the penguins share one real pool of kernels, which saves starting an actor for each."""
    monkeypatch.setattr(penguin_kernels, "close", lambda: None)
    monkeypatch.setattr("dsray.runs.analysis.KernelPool", lambda *_: penguin_kernels)
