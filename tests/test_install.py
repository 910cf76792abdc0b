"""The package away from its checkout. Dependencies come from this environment, not the network."""

import os
import re
import subprocess
import sys
import zipfile
from importlib import metadata

from conftest import ROOT, command, python, write_toml
from packaging.requirements import Requirement

import workbench as wb


def test_the_wheel_trains_reports_and_classifies(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "workbench",
            "ood_workbench",
        }
        wheel.extractall(site)
    requirements = map(Requirement, next(metadata.distributions(path=[str(site)])).requires)
    (lens,) = (r.specifier for r in requirements if r.name == "transformer-lens")
    assert "3.9.0" in lens and "4.0.0" not in lens

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    code = "import importlib.resources as r; print(*r.files('workbench').glob('*/static/*'))"
    assert python(code, **away).count(str(site)) == len(
        list(ROOT.glob("workbench/explorers/static/*"))
    )
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert python(f"{example}wb.AttentionExplorer(pop); print(pop.path)", **away).startswith(
        str(site)
    )
    config = write_toml(tmp_path / "mine.toml", layers=[1], weight_decay=[0], examples=400)
    (tmp_path / "strings.txt").write_text("())(\n")
    for arguments, expected in (
        (["train", "--config", config, "--engine", "hooked"], "mean OOD"),
        (["report", "checkpoints/mine"], "Wrote report.html"),
        (["classify", "checkpoints/mine", "strings.txt"], "())(,True,False,True,"),
    ):
        done = command(*arguments, **away)
        assert expected in done.stdout, done.stderr


def test_editors_and_mypy_see_the_public_names(tmp_path):
    """Only our own sources are analysed, which keeps this quick."""
    (script := tmp_path / "user.py").write_text(
        "import workbench as wb\nwb.perdict\nreveal_type(wb.load_population('x').factors)"
    )
    line = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports"]
    line += ["--follow-imports=silent", "--config-file=", "--cache-dir", tmp_path, script]
    done = subprocess.run(line, capture_output=True, text=True, cwd=ROOT)
    assert 'no attribute "perdict"' in done.stdout and "list[str]" in done.stdout.replace(
        "builtins.", ""
    )
    assert wb.Population.model.__annotations__["return"] == "HookedModel"
    assert all(hasattr(wb, name) for name in wb.__all__)
