"""The package away from its checkout. Dependencies come from this environment, not the network."""

import os
import subprocess
import sys
import zipfile
from importlib import metadata

from conftest import ROOT, command, python, write_toml
from packaging.requirements import Requirement


def test_the_wheel_trains_reports_and_classifies(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"workbench"}
        wheel.extractall(site)
    requirements = map(Requirement, next(metadata.distributions(path=[str(site)])).requires)
    (lens,) = (r.specifier for r in requirements if r.name == "transformer-lens")
    assert "3.9.0" in lens and "4.0.0" not in lens

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    code = "from importlib.resources import files; print(*files('workbench').glob('viz/static/*'))"
    assert python(code, **away).count(str(site)) == len(list(ROOT.glob("workbench/viz/static/*")))
    config = write_toml(tmp_path / "mine.toml", layers=[1], weight_decay=[0], examples=400)
    (tmp_path / "strings.txt").write_text("())(\n")
    for arguments, expected in (
        (["train", "--config", config, "--engine", "hooked"], "mean OOD"),
        (["report", "checkpoints/mine"], "Wrote report.html"),
        (["classify", "checkpoints/mine", "strings.txt"], "())(,True,False,True,"),
    ):
        done = command(*arguments, **away)
        assert expected in done.stdout, done.stderr
