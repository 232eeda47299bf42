"""Packages that a candidate declares, installed by real pip from a folder of wheels."""

import zipfile
from pathlib import Path

import pytest
from support import candidate, dsray_command, make_rows, tree_of, write_recipes, write_task

import dsray
from dsray.sandbox.downloads.packages import install


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    def write(name, code, needs):
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", code)
            about = f"{name}-1.0.dist-info"
            wheel.writestr(
                f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n"
            )
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")

    write(
        "made_up_line",
        "from made_up_slope import SLOPE\ndef line(rows):\n    return 10 + SLOPE * rows.x",
        "made_up_slope",
    )
    write("made_up_slope", "SLOPE = 2", "numpy")
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))


def test_an_allowed_package_serves_the_run_and_its_model_and_no_other_is_installed(wheels, tmp_path):
    uses = "from made_up_line import line\nreturn line"
    recipes = write_recipes(
        tmp_path,
        allowed=candidate(uses, "PACKAGES = ['Made-Up-Line']"),
        other=candidate("pass", "PACKAGES = ['made_up_slope']"),
    )
    options = {"recipes": ",".join(recipes), "allow_packages": "made_up_line==1.0", "race": False}
    options |= {"mlflow": False, "workers": 1}
    flags = [word for name, value in options.items() for word in ("--set", f"{name}={value}")]
    # A Ray of its own, whose workers get these settings of pip.
    dsray_command(
        "run", write_task(tmp_path / "task"), "--out", tmp_path / "run", "--max-nodes", 2, "--folds", 2, *flags
    )
    nodes = {Path(node.request.idea.name).stem: node for node in tree_of(tmp_path / "run").nodes}
    assert nodes["allowed"].score and "allow_packages lacks" in nodes["other"].failure.message
    (site,) = tmp_path.glob("cache/dsray/packages/*/site")
    assert {path.stem for path in site.glob("*.py")} == {"made_up_line", "made_up_slope"} and not (
        site / "numpy"
    ).exists()
    with dsray.load_model(tmp_path / "run") as model:
        assert model.predict(rows := make_rows(rows=5)).y.tolist() == pytest.approx((10 + 2 * rows.x).tolist())


def test_a_package_that_cannot_be_had_is_named(wheels):
    with pytest.raises(dsray.DsrayError, match="made_up_nothing can't be installed"):
        install(["made_up_nothing"])
