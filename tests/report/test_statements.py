"""Whatever the population, a report gives each statistic its count, and each count one value."""

import re
from collections import defaultdict

import pandas as pd
import pytest
from conftest import PAPER
from own_tasks import GRID, SMALL, sweep, vowels
from tiny_bases import tiny_base
from viz.plain_data import reviews

import workbench as wb
from workbench.analysis.thresholds import THRESHOLDS
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.report.estimates import Estimate, as_table, means
from workbench.report.plates import plain

NUMBER = r"[-+]?[\d,.]+"
INTERVAL = rf"({NUMBER}) \[({NUMBER}), ({NUMBER})\]"
RANGE = rf"({NUMBER}), from ({NUMBER}) to ({NUMBER})"
READ = """html => {
  const body = new DOMParser().parseFromString(html, "text/html").body;
  const all = selector => [...body.querySelectorAll(selector)];
  const text = element => element.textContent.replace(/\\s+/g, " ").trim();
  const found = {
    estimates: all(".estimate").map(text),
    counts: all("[data-count]").map(element => [element.dataset.count, +text(element)]),
    headers: all("thead tr").map(row => [...row.cells].map(text)),
  };
  // What is left is prose. Settings, strings and the rows that are drawn are no statistics.
  const plain = "script, code, details, .estimate, .fact, #training-method, td:first-child";
  all(plain).forEach(element => element.remove());
  return {...found, prose: text(body)};
}"""


@pytest.fixture(scope="module")
def populations(tmp_path_factory):
    def trained(task, **changes):
        grid = GRID | {"heads": [2], "replicates": 8} | changes
        return sweep(tmp_path_factory.mktemp("runs"), task=task, data=SMALL, **grid)

    # One rule reads the last letter, which is at hand, and the other a parity, which is not.
    rules = {"last": lambda s: s[-1] == "a", "parity": lambda s: s.count("a") % 2 == 0}
    task = vowels(rules=rules, sample=lambda rng: "".join(rng.choice(["a", "b"], 12)))
    easy = trained(task, examples=4000, learning_rate=0.003)
    assert set(easy.runs.rule) == {"last"}
    chance = trained(vowels(), examples=8, learning_rate=1e-9)
    assert not chance.runs.learned.any()
    mixed = trained(task, examples=400, learning_rate=0.003, replicates=4, layers=[1, 2])
    table = reviews(tmp_path_factory)
    added = wb.Split({"so so so so so good": "bad", "so so so so so bad": "bad"})
    return {
        "one run": easy.query("index < 1"),
        "two runs": mixed.query("index < 2"),
        "eight runs": mixed,
        "all at chance": chance,
        "all on one rule": easy,
        "no OOD set": table,
        "an added set": table.with_ood(added),
    }


@pytest.mark.parametrize(
    "kind",
    [
        *("one run", "two runs", "eight runs", "all at chance", "all on one rule"),
        *("no OOD set", "an added set"),
    ],
)
def test_every_statistic_has_its_count_and_the_counts_agree(populations, kind, tmp_path, page):
    pop = populations[kind]
    wb.write_report(pop, tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    found = page.evaluate(READ, text[text.index("<body>") :])

    assert found["estimates"]
    for estimate in found["estimates"]:
        statistic, count = re.fullmatch(r"(.*) \((\d+) runs?\)", estimate).groups()
        assert int(count) <= len(pop)
        with_interval = re.fullmatch(INTERVAL, statistic)
        with_ends = with_interval or re.fullmatch(RANGE, statistic)
        if with_ends:
            value, low, high = (float(number.replace(",", "")) for number in with_ends.groups())
            assert low <= value <= high
            assert int(count) >= (FEWEST_RUNS if with_interval else 2)
        elif not statistic.startswith("withheld: "):
            assert re.fullmatch(NUMBER, statistic) and count == "1"
    constants = rf"{wb.__version__}|score(s| ≥) {TYPE_THRESHOLD}|scores even {THRESHOLDS[0]}"
    prose = re.sub(constants, "", found["prose"])
    assert not re.findall(r".{20}(?:\d\.\d|\bnan\b|\b1 (?:run|transformer|layer)s).{20}", prose)
    assert all(len(set(row)) == len(row) for row in found["headers"])
    assert not {name for row in found["headers"] for name in row if "_" in name} - {*pop.task.rules}

    values = defaultdict(set)
    for name, count in found["counts"]:
        values[name].add(count)
    assert all(len(each) == 1 for each in values.values()), values
    counts = {name: each.pop() for name, each in values.items()}
    assert (counts["runs"], counts["learned"]) == (len(pop), pop.runs.learned.sum())
    assert counts["learned"] + counts["unlearned"] == len(pop)
    assert counts["kept"] + counts["lost"] == counts["learned"]
    if pop.task.has_rules:
        following = sum(counts[f"rule {rule}"] for rule in pop.task.rules)
        assert following + counts["intermediate"] == counts["learned"]
    assert ("has no OOD set" in prose) == ("OOD accuracy" not in prose) == (not pop.has_ood)
    assert "majority-class baseline scores" in prose


def test_the_methods_of_tuned_runs_name_their_base(tmp_path_factory, tmp_path):
    data, base = reviews(tmp_path_factory).data, tiny_base(tmp_path / "base")
    data = wb.Dataset(*(wb.Split(s.strings, s.labels) for s in (data.train, data.id)))
    grid = {"tune_layers": [1], "replicates": 2, "examples": 64}
    pop = sweep(tmp_path / "runs", dataset=data, pretrained=base, **grid)
    wb.write_report(
        wb.score_heads(pop, wb.HeadType.of_words("food", ["food"])), tmp_path / "r.html"
    )
    text = " ".join((tmp_path / "r.html").read_text().split("</head>")[-1].split())
    assert f"We fine-tuned {base} (" in text and "from scratch" not in text
    assert "in 2 runs. Each tuned a classification head, and low-rank adapters in the top 1" in text


def words_of(path):
    body = path.read_text().split("</head>")[-1]
    return " ".join(re.sub(r"(?s)<script>.*?</script>|<[^>]*>", "", body).split())


def test_a_mean_of_four_runs_is_given_with_its_range(tiny):
    runs = tiny.runs.assign(id_accuracy=[0.5, 0.6, 0.7, 1.0])
    (estimate,) = means(tiny, "id_accuracy", {"all": runs})
    assert estimate.text == "0.700, from 0.500 to 1.000"
    (row,) = as_table([estimate]).itertuples()
    assert row.value == pytest.approx(0.7) and pd.isna(row.ci_low)
    assert row.note == "under 5 runs; from 0.500 to 1.000"


@pytest.fixture(scope="module")
def agreement():
    return wb.load_population(PAPER.with_name("agreement"))


def test_a_run_that_never_learned_is_not_lost_in_any_table(agreement, tmp_path):
    lost = wb.analysis.ablation_effects(agreement).query("learned and lost_task").run_id
    pop = agreement.select(lost[:4])
    pop = pop.with_tables(runs=pop.runs.assign(learned=[True, True, True, False]))
    wb.write_report(pop, tmp_path / "r.html", csv=tmp_path)
    assert "that lose it: 3; and that never learned it: 1" in words_of(tmp_path / "r.html")
    for name in "ablation_effects", "figure-ablation-changes", "figure-ablation-id-ood":
        assert pd.read_csv(tmp_path / f"{name}.csv").lost_task.sum() == 3


def test_the_thresholds_cover_every_type_or_name_those_that_they_do(agreement, tmp_path):
    pop = agreement.select(agreement.runs.run_id[:4])
    scores = dict.fromkeys(pop.head_types, 0.1) | {"verb": 0.81}
    pop = pop.with_tables(heads=pop.heads.assign(**scores))
    wb.write_report(pop, tmp_path / "r.html", csv=tmp_path)
    table = pd.read_csv(tmp_path / "figure-thresholds-ood.csv")
    assert table.query("threshold == 0.8 and n_with == 4").head_type.tolist() == ["verb"]
    why_empty = plain(wb.viz.threshold_curves(pop).layout.annotations[-1].text)
    assert why_empty == "On ID strings, no head scores even 0.5 for: SUBJECT, nearest_noun."


def test_the_page_gives_the_bar_for_losing_a_data_set_and_its_source(tmp_path_factory, tmp_path):
    pop = reviews(tmp_path_factory)
    wb.write_report(pop, tmp_path / "r.html")
    text = words_of(tmp_path / "r.html")
    assert f"under {pop.learned_bar:.3f}, which is the bar for having learned it" in text
    assert "It keeps 80% of the best run's lead over the majority class" in text


def test_a_withheld_number_is_not_in_the_table_either():
    rows = [(4, 0.5, 0.4, 0.6), (5, 0.5, None, None), (5, None, None, None), (5, 0.5, 0.4, 0.6)]
    table = as_table(Estimate("spearman", "all", *row) for row in rows)
    assert table.value.notna().tolist() == [False, False, False, True]
    assert table.note.tolist() == [
        *("under 5 runs", "too few seeds for an interval", "undefined for these runs", "")
    ]
