import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from dsray.core.options import Options

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file(tmp_path):
    for folder in ("dsray", "strategies"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    packed = {name for name in zipfile.ZipFile(*tmp_path.glob("dist/*.whl")).namelist() if ".dist-info" not in name}
    assert packed == {re.sub("^strategies/", "dsray/strategies/", name) for name in expected}


def test_help_and_import_load_no_heavy_library():
    code = "import sys, dsray, dsray.cli.commands; dsray.Agent(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "ray", "optuna", "mlflow", "sklearn"} & set(loaded)


def test_a_search_without_a_model_loads_no_litellm():
    code = "import sys, dsray.runs.start, dsray.runs.inputs, dsray.runs.search; print(*sys.modules)"
    assert "litellm" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_manual_lists_every_option():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/options.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(set(Options.model_fields) - {"playbook"})
