"""What the commands share."""

import runpy
import sys

import pytest

import workbench as wb
from workbench import console
from workbench.console import for_command


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Bad. Use `keep_empty=` or `out=`.", "Bad. Use --keep-empty or --out."),
        ("Bad. Choose with `column=`. Then go on.", "Bad. Then go on."),
        ("Bad. Use --engine auto.", "Bad."),
        ("Bad. Use `out=`; or, to go on, use `resume=`.", "Bad. Use --out."),
        ("Bad. Use its own (`resume=`), or choose `out=`.", "Bad. Choose --out."),
        ("Bad. Call wb.load(task=task), or --task FILE.py.", "Bad. Call wb.load(task=task)."),
        ("`resume=` is bad.", "`resume=` is bad."),
        ("Bad. Run: python -m workbench.train --resume a", None),
        ("Bad. It has 'x. Say --no, or `out=`' in it.", None),
    ],
)
def test_a_command_advises_only_its_own_flags(message, shown):
    assert for_command(message, {"out", "keep_empty"}) == (shown or message)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """A command's exit status and error output. It runs in this process, which is far quicker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console.gc, "freeze", lambda: None)
    monkeypatch.setattr(console.gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(console.warnings, "formatwarning", console.warnings.formatwarning)

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"workbench.{module}", raising=False)
        with pytest.raises(SystemExit) as stop:
            runpy.run_module(f"workbench.{module}", run_name="__main__")
        return stop.value.code, capsys.readouterr().err

    return run


def test_the_flags_are_those_that_were_parsed(run, tmp_path):
    (tmp_path / "runs/run_a").mkdir(parents=True)
    (tmp_path / "runs/run_a/run_a_checkpoint_1.pt").touch()
    (tmp_path / "runs/t.csv").write_bytes("Größe".encode("cp1252"))
    _, error = run("import_mingpt", "runs", "--out", "new")
    assert error.endswith("line 1 is not UTF-8. Save it as UTF-8.\n")
    assert console._options_of_command == {"out", "csv", "task", "workers"}
    _, error = run("train", "--dataset", "runs/t.csv")
    assert "name its encoding with --encoding" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "absent", "--out", "."], "it is a folder"),
        (["report", "absent", "--csv", "file"], "it is a file"),
        (["explorer", "absent", "--out", "file/page.html"], "file is a file"),
        (["explorer", "absent", "--label", "a"], "how to read an --ood FILE"),
        (["classify", "absent", "file", "--out", "file"], "would overwrite the input"),
        (["import_mingpt", "absent", "--out", "file"], "it is a file"),
    ],
)
def test_flags_are_checked_before_anything_is_loaded(run, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    status, error = run(*arguments)
    assert status == 2 and message in error


def test_commands_read_pairs_under_the_training_tables_header(run, tmp_path, capsys):
    lines = [f"a man eats dish {n},he is {['sad', 'glad'][n % 2]},{n % 2}\n" for n in range(40)]
    (tmp_path / "train.csv").write_text("first,second,gold\n" + "".join(lines))
    grid = {"layers": 1, "heads": 2, "weight_decay": 0, "replicates": 1, "epochs": 1}
    options = {"text": ["first", "second"], "engine": "hooked", "workers": 1, "progress": False}
    wb.sweep(out="pop", dataset="train.csv", **options, **grid)
    new = "=a dog,it is sad,0\na café,it is glad,1\n"
    (tmp_path / "new.csv").write_text("first,second,gold\n" + new, "utf-8")
    (tmp_path / "bare.csv").write_text(new, "cp1252")
    pairs = [("=a dog", "it is sad"), ("a café", "it is glad")]

    assert run("classify", "pop", "new.csv", "--out", "out.csv")[0] == 0
    pop = wb.load_population("pop", ood="new.csv")
    assert wb.read_strings("out.csv", task=pop.task) == pop.data.ood.strings == pairs
    status, error = run("classify", "--column", "first", "pop", "new.csv")
    assert status == 2 and "These models read pairs" in error

    status, error = run("explorer", "pop", "--ood", "bare.csv")
    assert status == 2 and "--encoding" in error
    flags = "--text", 1, 2, "--label", 3, "--encoding", "cp1252"
    status, error = run("report", "pop", "--ood", "bare.csv", *flags)
    assert status == 0, error
