import pytest

import workbench as wb
from workbench.data.run_table import read_run_table

HEADER = "id,n_layer,n_head,wd,rdm_seed,shuffle_seed"
RUN = {"id": "007", "n_layer": 3, "n_head": 2, "wd": 0.001, "rdm_seed": 12345, "shuffle_seed": 7}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "runs.csv").write_bytes(text.encode())
        return read_run_table(path)

    return read


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"{HEADER}\n007,3,2,0.001,12345,7\n", 2),
        (f"other,run_{HEADER}\nx,007,3.0,2.000,1E-3,12345.0,7,\n", 2),
        (f'{HEADER}\n007,3,2,"0,001","12,345",7\n', 2),
        (
            f"sep=;\nRuns;;\r\n{HEADER.upper().replace(',', ';')}\r\n007;3;2;0,001;12.345;7\r\n;;",
            4,
        ),
    ],
)
def test_tables_as_people_save_them(read, text, line):
    (run,) = read(text)
    assert run == {"line": line, **RUN}
    assert all(type(run[name]) is type(value) for name, value in RUN.items())


def test_optional_columns_and_cells_that_are_no_numbers(read):
    rows = f"a,1,2,0,{2**62 + 1},1,3e-4,AdamW,32\nb,two,,nan,1.23457E+11,1.5,,,\n"
    first, second = read(f"{HEADER},Learning rate,opt,batch_size\n{rows}")
    assert [first[k] for k in ("rdm_seed", "lr", "opt", "batch_size")] == [
        2**62 + 1,
        3e-4,
        "adamw",
        32,
    ]
    assert list(second.values()) == [
        3,
        "b",
        "two",
        None,
        "nan",
        "1.23457E+11",
        1.5,
        None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na,2,2,0,01,5,6", "line 2: too many cells: 7, not 6.*decimal comma"),
        (f"{HEADER},note\na,2,2,0,01,5,6", "line 2.*decimal comma. Write 0.01"),
        (f"{HEADER},note\na,2,2,0,5,6,\nb,2,2,0,1,5,6,", "line 3.*decimal comma. Write 0.1"),
        (f"{HEADER}\na,2,2,0,5.000,6", "line 2: rdm_seed is '5.000': write 5000 or 5"),
        (f"{HEADER}\na,2,2,0,5", "line 2: too few cells"),
        (f"a,2,2,0,5,6\n{HEADER}\n", "line 1: this could be data"),
        (f"{HEADER},WD\n", "line 1: columns 4 .* and 7 .* could be the wd"),
        (
            "Runs\nid;n_layer;heads\n",
            "line 2.*lacks the columns n_head, wd.*'id', 'n_layer', 'heads'",
        ),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"runs.csv.*{message}"):
        read(text)
