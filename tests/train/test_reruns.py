"""A second sweep of a folder, after the table or the pretrained model's name has changed."""

import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from own_tasks import reviews, sweep
from tiny_bases import tiny_base

import workbench as wb
from workbench.models.pretrained import find_base

SHORT = {"layers": 1, "weight_decay": 0, "d_model": 8, "epochs": 1, "replicates": 1}
NAME = "org/model"


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("new_names", [("bad", "good"), ("worse", "better"), ("no", "yes")])
def test_renamed_classes_are_refused_and_the_folder_is_left_alone(tmp_path, new_names):
    table = reviews(60)
    path = saved(table, tmp_path / "reviews.csv")
    out = sweep(tmp_path / "out", dataset=path, **SHORT).path
    before = files_in(out)
    assert not wb.plan_sweep(out=out, dataset=path, **SHORT).to_train

    new_name_of = dict(zip(["negative", "positive"], new_names, strict=True))
    saved(table.assign(label=table.label.map(new_name_of)), path)
    message = rf"has the classes \['negative', 'positive'\], not .*{new_names[0]}.*`out=`"
    for options in {"out": out, **SHORT}, {"resume": out}:
        with pytest.raises(wb.StoreError, match=message):
            sweep(dataset=path, **options)
    assert files_in(out) == before


def test_renamed_columns_of_pairs_are_refused(tmp_path):
    table = reviews(60).assign(title="Dinner")
    path = saved(table, tmp_path / "pairs.csv")
    sweep(tmp_path / "out", dataset=path, text=["title", "text"], **SHORT)
    saved(table.rename(columns={"title": "meal"}), path)
    with pytest.raises(wb.StoreError, match=r"text columns \['title', 'text'\], not \['meal'"):
        sweep(tmp_path / "out", dataset=path, text=["meal", "text"], **SHORT)


def test_advice_names_only_the_option_that_every_caller_has(tmp_path):
    path = saved(reviews(60), tmp_path / "reviews.csv")
    out = sweep(tmp_path / "out", dataset=path, **SHORT).path
    with pytest.raises(wb.StoreError, match=r"train --resume \S+ --examples 108$") as longer:
        sweep(out, dataset=path, **SHORT | {"epochs": 2})
    saved(reviews(80), path)
    with pytest.raises(wb.StoreError, match="other strings than this data set") as grown:
        sweep(out, dataset=path, **SHORT)
    for caught in longer, grown:
        assert re.findall(r"`(\w+)=`", str(caught.value)) == ["out"]


class Hub:
    """The hub client's cache of one model, laid out as the client does, with no network."""

    def __init__(self, cache):
        self._folder = cache / "models--org--model"

    def publish(self, seed):
        """Move `main` to new weights, and return their snapshot's folder."""
        commit = str(seed) * 40
        snapshot = tiny_base(self._folder / "snapshots" / commit, seed=seed)
        (self._folder / "refs").mkdir(exist_ok=True)
        (self._folder / "refs" / "main").write_text(commit)
        return snapshot


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return Hub(tmp_path / "hub")


def tune(out, **changes):
    data = wb.Dataset(wb.Split(*reviews(40).to_numpy().T))
    options = {"dataset": data, "pretrained": NAME, "epochs": 0.5, "replicates": 1}
    return sweep(out, **options | changes)


def assert_reads_its_own_base(pop):
    for run_id, stored in pop.margins("id").iterrows():
        np.testing.assert_allclose(wb.margins(pop.model(run_id), pop.data.id), stored, atol=1e-4)


@pytest.mark.parametrize("records_commit", [True, False])
def test_runs_keep_their_weights_when_the_hubs_name_moves(hub, records_commit):
    old_snapshot = hub.publish(seed=1)
    base = find_base(NAME)
    assert base.commit == "1" * 40
    if not records_commit:  # As in format 3.
        base = base.replace(commit=None)
    with mock.patch("workbench.train.request.find_base", lambda name: base):
        out = tune(None).path

    hub.publish(seed=2)
    assert_reads_its_own_base(wb.load_population(out))
    assert len(sweep(resume=out, replicates=2)) == 2
    assert len(tune(out, replicates=3)) == 3
    assert len(tune(None, replicates=4)) == 4
    pop = tune(out, replicates=5, pretrained=old_snapshot)
    assert len(pop) == 5 and pop.recipe.pretrained == base
    assert_reads_its_own_base(pop)
    assert tune("new").recipe.pretrained.commit == "2" * 40


def test_weights_that_are_gone_or_moved_are_named(hub):
    old_snapshot = hub.publish(seed=1)
    base = find_base(NAME).replace(commit=None)
    with mock.patch("workbench.train.request.find_base", lambda name: base):
        tune("out")
    hub.publish(seed=2)
    shutil.move(old_snapshot, "copy")
    with pytest.raises(wb.StoreError, match="pretrained is org/model .*, not org/model"):
        tune("out", replicates=2)
    with pytest.raises(wb.WorkbenchError, match="copy has the weights .* look for them at 'org/"):
        tune("out", replicates=2, pretrained="copy")
    assert len(wb.load_population("out")) == 1


def test_a_folder_named_after_the_hub_model_does_not_hide_it(hub):
    hub.publish(seed=1)
    tune(NAME)
    assert_reads_its_own_base(tune(NAME, replicates=2))
    Path("sweep.toml").write_text(f'pretrained = "{NAME}"')
    pop = tune(NAME, replicates=3, pretrained=None, config=Path("sweep.toml").resolve())
    assert len(pop) == 3 and pop.recipe.pretrained.name == NAME


def test_what_a_clone_caches_of_new_texts_stays_out_of_git(hub):
    hub.publish(seed=1)
    shutil.rmtree(tune("clone").path / "local")
    wb.load_population("clone").with_ood(wb.Split({"A private note.": 1, "Another one.": 0}))
    assert list(Path("clone/local/frozen").iterdir())
    subprocess.run(["git", "init", "-q"], check=True)
    listing = ["git", "ls-files", "--others", "--exclude-standard", "clone/local"]
    assert not subprocess.run(listing, check=True, capture_output=True).stdout
