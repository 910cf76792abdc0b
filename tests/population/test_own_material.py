"""Users' own checkpoints, strings and head types."""

import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import SMALL_DATA, command

import workbench as wb
from workbench.models.config import ModelConfig
from workbench.models.mingpt import mingpt_init


def mingpt(n_layers=2, seed=365):
    state = mingpt_init(ModelConfig(n_layers=n_layers, n_heads=2), seed, wb.tasks.brackets.alphabet)
    masks = {
        f"transformer.h.{n}.attn.bias": torch.ones(1, 1, 42, 42).tril() for n in range(n_layers)
    }
    return {**state, **masks}


def save_as_if_on_cuda(state, path):
    torch.save(state, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                assert b"X\x03\0\0\0cpu" in content
                content = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
            target.writestr(name, content)


def test_from_mingpt_takes_state_dicts_and_cuda_files(tmp_path, strings):
    save_as_if_on_cuda(mingpt(), tmp_path / "m.pt")
    expected = wb.margins(wb.build_model(2, 4, seed=365), strings)
    no_masks = {k: v for k, v in mingpt().items() if not k.endswith(".attn.bias")}
    for source in mingpt(), no_masks, {"state_dict": mingpt(), "epoch": 1}, tmp_path / "m.pt":
        assert torch.equal(wb.margins(wb.from_mingpt(source, n_heads=4), strings), expected)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("transformer.h.1.attn.c_attn.bias", None, "Missing tensors: {}"),
        ("transformer.wte.weight", torch.zeros(5, 32), r"{} has shape \(5, 32\)"),
        ("transformer.h.0.mlp.c_fc.weight", torch.zeros(64, 256), "{} has shape"),
        ("lm_head.bias", torch.zeros(5), "Unexpected tensors: {}"),
        ("transformer.ln_f.bias", torch.full((64,), torch.nan), "{} holds NaN"),
    ],
)
def test_wrong_tensors_are_refused_by_name(name, tensor, message):
    state = {k: v for k, v in {**mingpt(), name: tensor}.items() if v is not None}
    with pytest.raises(wb.WorkbenchError, match=message.format(name)):
        wb.from_mingpt(state, n_heads=2)


def test_a_file_with_more_than_tensors_is_not_loaded(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pt")
    with pytest.raises(wb.WorkbenchError, match="whole.pt.*more than tensors"):
        wb.from_mingpt(tmp_path / "whole.pt", n_heads=2)


@pytest.mark.filterwarnings("ignore::workbench.errors.WorkbenchWarning")
def test_importing_a_folder(tmp_path):
    source, out = tmp_path / "their runs", tmp_path / "imported"
    layout = {"007": (1, [1, 2, 5]), "ab": (2, [1, 3]), "deep": (1, [5]), "unlisted": (1, [5])}
    for name, (n_layers, checkpoints) in layout.items():
        (source / f"run_{name}").mkdir(parents=True)
        for k in checkpoints:
            torch.save(
                mingpt(n_layers, k), source / f"run_{name}" / f"run_{name}_checkpoint_{k}.pt"
            )
    rows = ["other,id,n_layer,n_head,wd,rdm_seed,shuffle_seed", "x,007,1,2,0.0,365,161"]
    rows += ["y,ab,2.0,4,1e-2,92,220", "z,deep,3,2,0,1,1", "w,lost,1,2,0,1,1"]
    (source / "runs.csv").write_text(rows[0] + "\n" + ",\n".join(rows[1:]) + ",\n")
    (source / "run_ab" / "run_ab_checkpoint_5 (1).pt").touch()
    with pytest.warns(wb.WorkbenchWarning) as notes, pytest.raises(wb.RunsFailed) as caught:
        wb.import_population(source, out, data=wb.DataConfig(**SMALL_DATA), workers=1)
    said = " ".join(str(note.message) for note in notes)
    assert all(part in said for part in ("5 (1).pt", "no folder: lost", "ab (600,000)"))
    assert set(caught.value.population.missing) == {"deep", "lost"}
    assert set(caught.value.failures) == {"deep", "unlisted"}
    assert "has 1 layers" in caught.value.failures["deep"]

    pop = caught.value.population
    columns = ["run_id", "n_heads", "weight_decay", "examples_seen"]
    assert pop.runs[columns].to_numpy().tolist() == [["007", 2, 0, 1e6], ["ab", 4, 0.01, 600_000]]
    assert pop.checkpoints("007") == [200_000, 400_000, 1_000_000]
    for seen, seed in (None, 3), (200_000, 1):
        expected = wb.margins(wb.build_model(2, 4, seed=seed), pop.data.ood.strings)
        np.testing.assert_allclose(
            pop.select("ab").margins("ood", seen).iloc[0], expected, atol=1e-6
        )
        assert torch.equal(wb.margins(pop.model("ab", seen), pop.data.ood.strings), expected)
    assert len(wb.write_report(pop, tmp_path / "report.html")) == 28
    assert wb.PopulationExplorer(pop).attention.view["models"]
    torch.save(mingpt(), source / "run_ab" / "run_ab_checkpoint_5.pt")
    with pytest.raises(wb.RunsFailed, match="ab: It was imported before") as caught:
        wb.import_population(source, out, data=wb.DataConfig(**SMALL_DATA), workers=1)
    assert "007" not in caught.value.failures
    (source / "run_007" / "run_007_checkpoint_3.pt").symlink_to("gone")
    with pytest.raises(wb.RunsFailed, match="007: .*checkpoint_3.pt"):
        wb.import_population(source, out, data=wb.DataConfig(**SMALL_DATA), workers=1)
    (source / "runs.csv").write_text(f"{rows[0]}\nx,007,1,2,0,01,365,161")
    with pytest.raises(wb.WorkbenchError, match="runs.csv, line 2: too many cells: 8, not 7"):
        wb.import_population(source, out)
    refused = command("import_mingpt", tmp_path, "--out", out)
    assert refused.returncode == 2 and "no files named run_ID" in refused.stderr


def test_an_imported_runs_own_recipe_is_stored_as_given(tmp_path):
    for name in "78":
        (tmp_path / f"run_{name}").mkdir()
        torch.save(mingpt(1), tmp_path / f"run_{name}" / f"run_{name}_checkpoint_5.pt")
    (tmp_path / "t.csv").write_text(
        "run_id;n_layer;n_head;wd;rdm_seed;shuffle_seed;lr;opt;batch_size\n"
        "7;1;2;0,01;365;161;0,001;AdamW;32\n8;1;2;0;365;161;0,0001;adam;8\n"
    )
    pop = wb.import_population(
        tmp_path, tmp_path / "out", data=wb.DataConfig(**SMALL_DATA), workers=1
    )
    columns = ["weight_decay", "learning_rate", "optimizer", "batch_size"]
    assert pop.runs[columns].to_numpy().tolist() == [
        [0.01, 1e-3, "adamw", 32],
        [0, 1e-4, "adam", 8],
    ]


def test_classify(tiny, tmp_path):
    (path := tmp_path / "s.csv").write_text("title\nn;s\n1;(())\n2;))((\n3;()(\n")
    first, second = tiny.runs.run_id[:2]
    done = command("classify", tiny.path, path, "--run", first, "--run", second)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert list(table) == ["string", "equal_count", "nested", "first_symbol", first, second]
    assert table.iloc[1, :4].tolist() == ["))((", True, False, False]
    np.testing.assert_allclose(
        table[second], wb.predict(tiny.model(second), table.string), atol=1e-5
    )
    assert "3 strings: column 's', from line 3" in done.stderr

    path.write_text("()\n(]\n")
    done = command("classify", tiny.path, path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "line 2" in done.stderr and "Traceback" not in done.stderr


def test_evaluate_reproduces_the_stored_accuracies(tiny):
    deep = tiny.query("n_layers == 2")
    on_ood = wb.evaluate(deep, tiny.data.ood.strings, progress=False)
    assert on_ood.accuracy.tolist() == deep.runs.ood_accuracy.tolist()
    assert on_ood.agrees_first_symbol.tolist() == deep.runs.first_symbol_agreement.tolist()
    flipped = wb.evaluate(deep, tiny.data.id.strings, ~tiny.data.id.labels, progress=False)
    np.testing.assert_allclose(flipped.accuracy, 1 - deep.runs.id_accuracy)
    with pytest.raises(wb.WorkbenchError, match="'maybe' is not one of the classes"):
        wb.evaluate(deep, ["()"], ["maybe"])


def test_a_users_head_type_goes_through_scores_plots_and_ablation(paper):
    """Defined like a built-in type, it must give the stored numbers, from worker processes too."""
    mine = wb.HeadType("<mine>", lambda s: [d < 0 for d in wb.depths(s)], either_way=True)
    ids = wb.analysis.head_presence(paper).query("hierarchical and n_layers == 2").run_id[:2]
    pop = wb.score_heads(paper.select(ids), mine, workers=2, progress=False)
    np.testing.assert_allclose(pop.final_heads["<mine>"], pop.final_heads.hierarchical, atol=0.01)
    assert pop.heads.query("examples_seen < 1e6")["<mine>"].isna().all()
    assert "<mine>" not in paper.heads

    pop = wb.ablate_typed(pop, "<mine>", modes=["uniform", "padded_mean", "zero"], progress=False)
    ours, stored = (
        pop.ablations.query("head_type == @name and split == 'id' and mode != 'mean'")
        for name in ("<mine>", "hierarchical")
    )
    assert ours.heads.tolist() == stored.heads.tolist() != []
    np.testing.assert_allclose(ours.ood_accuracy, stored.ood_accuracy, atol=0.0011)
    assert wb.viz.targeted_ablation(pop, "<mine>", "id").data
    with pytest.raises(wb.WorkbenchError, match="no history"):
        wb.analysis.head_emergence(pop, "<mine>")
    edited = wb.HeadType("<mine>", wb.violations, eligible=lambda s: False)
    with pytest.warns(wb.WorkbenchWarning, match="string is eligible for '<mine>'"):
        blank = wb.ablate_typed(pop, edited, progress=False)
    assert "<mine>" not in {*blank.ablations.head_type, *wb.analysis.head_census(blank).head_type}
    with pytest.raises(wb.WorkbenchError, match="No ID string is eligible"):
        wb.viz.accuracy_by_head_type(blank, "<mine>")
    assert wb.viz.ablation_scatter(pop, types="<mine>", convention=wb.analysis.ID_TYPED).data
    assert wb.viz.accuracy_by_head_type(pop, "<mine>").data[0].name == "&lt;mine&gt;"


def test_head_type_eligibility_and_mistakes(model, tiny):
    long_only = wb.HeadType(
        "first", lambda s: [j == 0 for j in range(len(s))], lambda s: len(s) > 2
    )
    assert wb.head_scores(model, ["()"], [long_only])["first"].isna().all()
    with pytest.raises(wb.WorkbenchError, match="one bool per bracket"):
        wb.head_scores(model, ["()"], [wb.HeadType("indices", lambda s: [0, 1])])
    with pytest.raises(wb.WorkbenchError, match="one bool for the whole string"):
        wb.head_scores(model, ["()"], [wb.HeadType("each", wb.violations, wb.violations)])
    with pytest.raises(wb.WorkbenchError, match="built-in"):
        wb.score_heads(tiny, wb.HeadType("open", wb.violations))
    with pytest.raises(wb.WorkbenchError, match="score_heads"):
        wb.viz.head_census(tiny, "unscored")


def test_a_worker_that_dies_in_a_scan_names_the_run_and_a_remedy(tiny):
    run_id = tiny.runs.run_id[0]
    with pytest.raises(wb.WorkbenchError, match=f"{run_id}: .*died.*fewer workers"):
        wb.map_models(tiny.select(run_id), lambda *_: os._exit(1), workers=2, progress=False)
