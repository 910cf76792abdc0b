"""The tables of results.md, methods.md and the READMEs, from the shipped bracket populations."""

from pathlib import Path

import pandas as pd
from generate.markdown import interval, table

import workbench as wb
from workbench.analysis.ablation import SCOPES
from workbench.analysis.dynamics import converged_lstms

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
_WORDS = {"replicates": "replicate", "differs": "differ", "not testable": "cannot be tested"}


def _tally(findings: pd.DataFrame) -> str:
    counts = findings["verdict"].value_counts()
    return ", ".join(f"{counts[key]} {word}" for key, word in _WORDS.items() if key in counts)


def _verdicts(findings: pd.DataFrame) -> list[str]:
    marked = findings["verdict"].replace({"differs": "**differs**"})
    effects = map(interval, findings["effect_size"], findings["ci_low"], findings["ci_high"])
    return [f"{verdict} {effect}".strip() for verdict, effect in zip(marked, effects, strict=True)]


def _claims(ours: pd.DataFrame, fresh: pd.DataFrame) -> str:
    names = ours["claim"] + "<br><sub>" + ours["effect"] + "</sub>"
    columns = {"Claim, and its effect": names, "The paper": ours["published"]}
    return table(pd.DataFrame(columns | {"Ours": _verdicts(ours), "Fresh seeds": _verdicts(fresh)}))


def _rules(pops: dict[str, wb.Population]) -> str:
    columns = {}
    for name, pop in pops.items():
        counts = wb.analysis.rule_counts(pop, keys := ["n_layers", "weight_decay"]).set_index(keys)
        means = map(interval, counts["ood_accuracy"], counts["ci_low"], counts["ci_high"])
        columns[f"{name}: OOD accuracy"] = pd.Series(means, counts.index)
        columns[f"{name}: NESTED"] = _of(counts["n_nested"], counts["n_models"])
    frame = pd.DataFrame(columns).rename_axis(["Layers", "Decay"]).reset_index()
    return table(frame.assign(Decay=frame["Decay"].map("{:g}".format)))


def _differences(findings: pd.DataFrame) -> str:
    differing = findings[findings["verdict"] == "differs"]
    return "\n".join(f"- **{row.claim}.** {row.because}" for row in differing.itertuples())


def _of(part: pd.Series, whole: pd.Series) -> pd.Series:
    return part.astype(str) + " of " + whole.astype(str)


def _targeted(pops: dict[str, wb.Population]) -> str:
    rows = pd.concat(wb.analysis.targeted_summary(p).assign(pop=name) for name, p in pops.items())
    rows = rows.query("split == 'ood' and head_type in ('violation', 'twin_matching')")
    rows, signed = rows.reset_index(), "{:+.3f}".format
    enough = rows["n_models"] - rows["n_lost"] - rows["n_unlearned"] >= wb.analysis.FEWEST_RUNS
    gap = rows["typed_change"] - rows["control_change"], rows["ci_low"], rows["ci_high"]
    columns = {
        "Runs": rows["pop"],
        "Heads": rows["head_type"].str.replace("_", "-"),
        "Ablation": rows["mode"].str.replace("_", " "),
        "Lose the task, here or in the control": _of(rows["n_lost"], rows["n_models"]),
        "ID change": rows["typed_id_change"].map(signed),
        "OOD change": rows["typed_change"].map(signed).where(enough, "too few left"),
        "Minus the control's": pd.Series(map(interval, *gap)).where(enough, ""),
    }
    return table(pd.DataFrame(columns))


def _settings(pop: wb.Population) -> str:
    counts = pop.runs["rule"].value_counts()
    rows = [
        (
            f"`{r.factor}`",
            f"{r.low} to {r.high}",
            f"{r.mean_low:.2f} to {r.mean_high:.2f}",
            interval(r.rank_biserial, r.ci_low, r.ci_high),
        )
        for r in wb.analysis.factor_effects(pop).itertuples()
    ]
    names = ["Setting", "From", "Mean OOD accuracy", "Rank-biserial, all else equal"]
    rules = ", ".join(f"{count} `{rule}`" for rule, count in counts.items())
    return f"Its {len(pop)} runs: {rules}.\n\n{table(pd.DataFrame(rows, columns=names))}"


def _scores_against_ood(pop: wb.Population) -> str:
    counts, rows = wb.analysis.head_presence(pop)[pop.head_types].sum(), []
    for name in pop.head_types:
        found = wb.analysis.against_ood(pop, name)
        cells = map(interval, found["spearman"], found["ci_low"], found["ci_high"])
        rows.append([f"`{name}`", counts[name], *cells])
    names = ["Head type", "Models with one", "Spearman, all runs", "Within settings"]
    return table(pd.DataFrame(rows, columns=names))


def _ablations(pop: wb.Population) -> str:
    rows = []
    for scope in "all", "last_layer":
        row = wb.analysis.ablation_summary(pop, scope).iloc[0]
        effect = interval(row.ood_change, row.ci_low, row.ci_high, "+.3f") or "none left"
        lost = f"{row.n_lost} of the {row.n_models - row.n_unlearned} that learned it"
        rows.append([SCOPES[scope], lost, f"{row.id_change:+.3f}", effect])
    names = ["Uniform attention in", "Lose the task", "ID change", "OOD change in the rest"]
    return table(pd.DataFrame(rows, columns=names))


def _lstms(lstm: wb.Population) -> str:
    runs = lstm.runs.sort_values(["weight_decay", "init_seed"])
    converged = runs["run_id"].isin(converged_lstms(lstm)["run_id"])
    columns = {
        "Decay": runs["weight_decay"].map("{:g}".format),
        "Init seed": runs["init_seed"],
        "ID accuracy": runs["id_accuracy"].map("{:.3f}".format),
        "OOD accuracy": runs["ood_accuracy"].map("{:.3f}".format),
        "Converged": converged.map({True: "yes", False: "no"}),
    }
    return table(pd.DataFrame(columns))


def _cost(pop: wb.Population) -> str:
    train, measure = (pop.runs[f"{part}_seconds"].sum() / 3600 for part in ("train", "measure"))
    commits = pop.runs.query("commit != 'unknown'")["commit"].str[:7].unique()
    return (
        f"Here are its {len(pop)} runs. They took {train + measure:.1f} core-hours, of which "
        f"measuring was {measure / (train + measure):.0%}. Code: commit {', '.join(commits)}."
    )


def blocks() -> dict[str, str]:
    pops = {n: wb.load_population(CHECKPOINTS / n) for n in ("paper", "fresh", "lstm", "agreement")}
    assert not any(pop.missing for pop in pops.values()), "A shipped population lacks runs."
    paper, fresh, lstm, agreement = pops.values()
    ours, again = wb.findings(paper, lstm), wb.findings(fresh)
    return {
        "verdicts": (
            f"- Of the papers' {len(ours)} claims, on the authors' seeds: {_tally(ours)}.\n"
            f"- On seeds that no two runs share: {_tally(again)}."
        ),
        "differences": _differences(ours),
        "fresh differences": _differences(again),
        "claims": _claims(ours, again),
        "rules": _rules({"Ours": paper, "Fresh": fresh}),
        "targeted": _targeted({"Ours": paper, "Fresh": fresh}),
        "agreement rules": _settings(agreement),
        "criteria": table(ours[["claim", "criterion"]].rename(columns=str.capitalize)),
        "agreement heads": _scores_against_ood(agreement),
        "agreement ablations": _ablations(agreement),
        "lstm": _lstms(lstm),
        **{f"{name} cost": _cost(pop) for name, pop in pops.items()},
    }
