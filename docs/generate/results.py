"""The tables of results.md, methods.md and the READMEs, from the shipped bracket populations."""

from pathlib import Path

import pandas as pd
from generate.markdown import interval, table

import workbench as wb
from workbench.analysis.ablation import SCOPES
from workbench.analysis.dynamics import converged_lstms

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
_PLURAL_VERDICTS = {
    "replicates": "replicate",
    "differs": "differ",
    "not testable": "cannot be tested",
}


def _tally(findings: pd.DataFrame) -> str:
    """Such as "22 replicate, 6 differ"."""
    counts = findings["verdict"].value_counts()
    return ", ".join(
        f"{counts[verdict]} {words}"
        for verdict, words in _PLURAL_VERDICTS.items()
        if verdict in counts
    )


def _verdicts(findings: pd.DataFrame) -> list[str]:
    """Each claim's verdict, and then its effect size with the interval."""
    marked = findings["verdict"].replace({"differs": "**differs**"})
    effects = map(interval, findings["effect_size"], findings["ci_low"], findings["ci_high"])
    return [f"{verdict} {effect}".strip() for verdict, effect in zip(marked, effects, strict=True)]


def _claims(on_paper: pd.DataFrame, on_fresh: pd.DataFrame) -> str:
    columns = {
        "Claim, and its effect": on_paper["claim"] + "<br><sub>" + on_paper["effect"] + "</sub>",
        "The paper": on_paper["published"],
        "Ours": _verdicts(on_paper),
        "Fresh seeds": _verdicts(on_fresh),
    }
    return table(pd.DataFrame(columns))


def _rules(pops: dict[str, wb.Population]) -> str:
    """For each depth and decay, each population's mean OOD accuracy and count of NESTED runs."""
    settings = ["n_layers", "weight_decay"]
    columns = {}
    for name, pop in pops.items():
        counts = wb.analysis.rule_counts(pop, settings).set_index(settings)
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
    """The effects of ablating only the heads of one OOD subtype, beside those of the control."""
    rows = pd.concat(
        wb.analysis.targeted_summary(pop).assign(pop=name) for name, pop in pops.items()
    )
    rows = rows.query("split == 'ood' and head_type in ('violation', 'twin_matching')")
    rows = rows.reset_index()
    n_intact = rows["n_models"] - rows["n_lost"] - rows["n_unlearned"]
    enough = n_intact >= wb.analysis.FEWEST_RUNS
    beyond_control = rows["typed_change"] - rows["control_change"]
    intervals = pd.Series(map(interval, beyond_control, rows["ci_low"], rows["ci_high"]))
    signed = "{:+.3f}".format
    columns = {
        "Runs": rows["pop"],
        "Heads": rows["head_type"].str.replace("_", "-"),
        "Ablation": rows["mode"].str.replace("_", " "),
        "Lose the task, here or in the control": _of(rows["n_lost"], rows["n_models"]),
        "ID change": rows["typed_id_change"].map(signed),
        "OOD change": rows["typed_change"].map(signed).where(enough, "too few left"),
        "Minus the control's": intervals.where(enough, ""),
    }
    return table(pd.DataFrame(columns))


def _settings(pop: wb.Population) -> str:
    """A count of the runs by rule, and then each setting's effect on OOD accuracy."""
    rules = ", ".join(
        f"{count} `{rule}`" for rule, count in pop.runs["rule"].value_counts().items()
    )
    rows = [
        {
            "Setting": f"`{effect.factor}`",
            "From": f"{effect.low} to {effect.high}",
            "Mean OOD accuracy": f"{effect.mean_low:.2f} to {effect.mean_high:.2f}",
            "Rank-biserial, all else equal": interval(
                effect.rank_biserial, effect.ci_low, effect.ci_high
            ),
        }
        for effect in wb.analysis.factor_effects(pop).itertuples()
    ]
    return f"By rule, its {len(pop)} runs are {rules}.\n\n{table(pd.DataFrame(rows))}"


def _scores_against_ood(pop: wb.Population) -> str:
    """For each head type, the correlation of a model's best score with its OOD accuracy."""
    n_with = wb.analysis.head_presence(pop)[pop.head_types].sum()
    rows = []
    for name in pop.head_types:
        result = wb.analysis.against_ood(pop, name)
        overall, within = map(interval, result["spearman"], result["ci_low"], result["ci_high"])
        rows.append([f"`{name}`", n_with[name], overall, within])
    headers = ["Head type", "Models with one", "Spearman, all runs", "Within settings"]
    return table(pd.DataFrame(rows, columns=headers))


def _ablations(pop: wb.Population) -> str:
    """What uniform attention does, in all heads and in the last layer's."""
    rows = []
    for scope in "all", "last_layer":
        row = wb.analysis.ablation_summary(pop, scope).iloc[0]
        effect = interval(row.ood_change, row.ci_low, row.ci_high, "+.3f") or "none left"
        lost = f"{row.n_lost} of the {row.n_models - row.n_unlearned} that learned it"
        rows.append([SCOPES[scope], lost, f"{row.id_change:+.3f}", effect])
    headers = ["Uniform attention in", "Lose the task", "ID change", "OOD change in the rest"]
    return table(pd.DataFrame(rows, columns=headers))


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
    """What a population took to train, and which code trained it."""
    measuring_hours = pop.runs["measure_seconds"].sum() / 3600
    hours = pop.runs["train_seconds"].sum() / 3600 + measuring_hours
    commits = pop.runs.query("commit != 'unknown'")["commit"].str[:7].unique()
    return (
        f"Here are its {len(pop)} runs. They took {hours:.1f} core-hours, of which "
        f"measuring was {measuring_hours / hours:.0%}. Code: commit {', '.join(commits)}."
    )


def blocks() -> dict[str, str]:
    """Each generated block of text, by the name in its marker."""
    names = ("paper", "fresh", "lstm", "agreement")
    pops = {name: wb.load_population(CHECKPOINTS / name) for name in names}
    assert not any(pop.missing for pop in pops.values()), "A shipped population lacks runs."
    paper, fresh, lstm, agreement = pops.values()
    on_paper = wb.findings(paper, lstm)
    on_fresh = wb.findings(fresh)
    return {
        "verdicts": (
            f"- Of the papers' {len(on_paper)} claims, on the authors' seeds: "
            f"{_tally(on_paper)}.\n"
            f"- On seeds that no two runs share: {_tally(on_fresh)}."
        ),
        "differences": _differences(on_paper),
        "fresh differences": _differences(on_fresh),
        "claims": _claims(on_paper, on_fresh),
        "rules": _rules({"Ours": paper, "Fresh": fresh}),
        "targeted": _targeted({"Ours": paper, "Fresh": fresh}),
        "agreement rules": _settings(agreement),
        "criteria": table(on_paper[["claim", "criterion"]].rename(columns=str.capitalize)),
        "agreement heads": _scores_against_ood(agreement),
        "agreement ablations": _ablations(agreement),
        "lstm": _lstms(lstm),
        **{f"{name} cost": _cost(pop) for name, pop in pops.items()},
    }
