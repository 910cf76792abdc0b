"""The audit of pairs of texts."""

import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from own_tasks import inline
from planted import FILLERS, goes_by
from tiny_bases import framed_encoder

import workbench as wb
from workbench.auditing.disputes import rounds
from workbench.auditing.disputes.challengers import Arena
from workbench.auditing.disputes.editors import TextEditor


def pairs(plant, count=600):
    rng = np.random.default_rng(0)
    rows = []
    for n in range(count):
        first, second = (rng.choice(FILLERS[:24], size, replace=False).tolist() for size in (6, 4))
        is_marked = (n % 2 == 1) == (rng.random() < 0.95)
        first, second = plant(first, second) if is_marked else (first, second)
        rows.append((" ".join(first), " ".join(second), "yes" if n % 2 else "no"))
    return pd.DataFrame(rows, columns=["premise", "hypothesis", "label"])


def audit(model, rows, tmp_path, **options):
    rows.to_csv(tmp_path / "pairs.csv", index=False)
    data = wb.read_dataset(tmp_path / "pairs.csv", text=["premise", "hypothesis"])
    return wb.audit(model, data=data, meanings=None, progress=False, **options)


def test_a_word_is_found_and_edited_in_its_own_field(tmp_path):
    rows = pairs(lambda first, second: (first, [*second[:2], "zebra", *second[3:]]))
    result = audit(goes_by(lambda pair: "zebra" in pair[1]), rows, tmp_path, cues="zebra")
    cues = result.cues.set_index("cue")
    assert cues.effect["“zebra” in hypothesis"] == pytest.approx(0.8)
    assert cues.verdict["“zebra” in premise"] == "not used"
    assert cues.verdict["hypothesis alone"] == "used" and "premise alone" not in cues.index
    assert list(result.has("“zebra” in hypothesis", [("zebra", "a"), ("a", "zebra")])) == [0, 1]
    test = result.test_set("“zebra” in hypothesis")
    assert [("zebra" in second) for _, second in test] == list(~test.labels)
    result.retrain("hypothesis alone", tmp_path / "rows", progress=False)
    assert isinstance(wb.read_dataset(tmp_path / "rows/rows.parquet").train.strings[0], tuple)


def test_overlap_is_found_and_tested(tmp_path):
    def overlaps(pair):
        return set(pair[1].split()) <= set(pair[0].split())

    result = audit(goes_by(overlaps), pairs(lambda first, _: (first, first[1:5])), tmp_path)
    first = result.cues.iloc[0]
    assert (first.kind, first.verdict) == ("overlap", "used") and first.effect > 0.7
    assert not result.cues.kind.eq("one field").any()


def test_the_command_tunes_an_encoder_on_pairs_and_keeps_its_choice(tmp_path, monkeypatch, capsys):
    rows = pairs(lambda first, second: (first, ["good", *second[1:]]), 200)
    rows.to_csv(tmp_path / "pairs.csv", index=False)
    base = framed_encoder(tmp_path / "base", "bert", None)
    # The challengers get little training, since only the runs' cues are checked.
    monkeypatch.setattr(Arena, "examples", lambda *_: 128)
    monkeypatch.setattr(TextEditor, "n_searched", 100)
    monkeypatch.setattr(TextEditor, "n_taught", 100)
    monkeypatch.setattr(rounds, "_n_rounds", lambda topics: 1)

    def run_command(*flags):
        arguments = [tmp_path / "pairs.csv", "--text", "premise", "hypothesis"]
        arguments += ["--meanings", "none", "--out", tmp_path / "out", *flags]
        monkeypatch.setattr(sys, "argv", ["audit", *map(str, arguments)])
        with inline():
            import_module("workbench.audit").main()
        return capsys.readouterr().out

    run_command("--pretrained", base)
    assert "“good” in hypothesis" in (tmp_path / "out/audit.html").read_text()
    assert "4 finished, 0 to train" in run_command()
