import pytest

import workbench as wb
from workbench.data.toml_file import read_toml

WHOLE = {"examples", "checkpoints", "n_train"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_in_the_home_folder(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = "# Größe\r\nexamples = 2e5\r\nlearning_rate = 0.001\r\nweight_decay = 1.000\r\n"
    (tmp_path / "c.toml").write_bytes(text.encode(encoding))
    values = read_toml("~/c.toml", WHOLE)
    assert values == {"examples": 200_000, "learning_rate": 0.001, "weight_decay": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("examples = 200.000", "examples = 200.000.*write 200_000"),
        ("examples = '200.000'", "write 200_000"),
        ("checkpoints = [500, 1.500]", "write 1_500"),
        ("[data]\nn_train = 20.000", "n_train = 20.000.*write 20_000"),
        ("examples = 1.000.000\n", "not valid TOML.*line 1.*Write numbers as 200_000"),
        ("a = 1\nlearning_rate = 0,001\n", "line 2.*'learning_rate = 0,001'.*0.001"),
        ("layers = [", "not valid TOML"),
    ],
)
def test_refusals(tmp_path, text, message):
    (path := tmp_path / "c.toml").write_text(text)
    with pytest.raises(wb.WorkbenchError, match=f"c.toml.*{message}"):
        read_toml(path, WHOLE)


def test_another_encoding_is_refused_with_no_advice_to_name_it(tmp_path):
    (path := tmp_path / "c.toml").write_bytes("a = 1\n# Größe\n".encode("cp1252"))
    with pytest.raises(wb.WorkbenchError, match=r"line 2 is not UTF-8. Save it as UTF-8\.$"):
        read_toml(path, WHOLE)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Cannot read .*absent.toml"):
        read_toml(tmp_path / "absent.toml", WHOLE)
