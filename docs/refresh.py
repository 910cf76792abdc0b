"""Rewrite the docs' generated tables and pictures from the shipped population: `make docs`.

A table replaces whatever stands between `<!-- name -->` and `<!-- end -->`. Pictures need Chromium.
"""

import re
import shutil
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

import workbench as wb
from workbench.analysis.dynamics import converged_lstms
from workbench.forecast.scoring import HELD_OUT, HELD_OUT_WITHIN
from workbench.train.sweep import rules_table

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
DRAW = """async ([script, state]) => {
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  const model = { get: (name) => state[name], on() {} };
  (await import(url)).default.render({ model, el: document.body });
}"""


def markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def interval(value: float, low: float, high: float, digits: int = 2) -> str:
    if pd.isna(value):
        return ""
    ends = "" if pd.isna(low) else f" [{low:.{digits}f}, {high:.{digits}f}]"
    return f"{value:.{digits}f}{ends}"


def p_value(p: float) -> str:
    return "" if pd.isna(p) else f"{p:.2g}"


def claims_table(rows: pd.DataFrame) -> str:
    effects = [
        "" if r.reason else f"{interval(r.effect_size, r.ci_low, r.ci_high, 3)} {r.effect}"
        for r in rows.itertuples()
    ]
    ours = rows["measured"].str.removeprefix("not testable: ")
    columns = {"Claim": rows["claim"], "Paper": rows["published"], "Ours": ours, "Effect": effects}
    columns["p"] = rows["p_value"].map(p_value)
    return markdown(pd.DataFrame(columns)) if len(rows) else "None."


def forecast_table(table: pd.DataFrame) -> str:
    cells = [
        f"{interval(r.auroc, r.auroc_low, r.auroc_high) or 'n/a'} / {r.mae:.3f}"
        for r in table.itertuples()
    ]
    wide = table.assign(cell=cells).pivot_table(
        "cell", ["scheme", "predictor"], "models", "first", sort=False
    )
    return markdown(wide.reset_index().rename(columns=str.capitalize))


def lstm_table(lstm: wb.Population) -> pd.DataFrame:
    runs = lstm.runs.sort_values(["weight_decay", "init_seed"])
    return pd.DataFrame(
        {
            "decay": runs["weight_decay"].map("{:g}".format),
            "init seed": runs["init_seed"],
            "ID accuracy": runs["id_accuracy"].map("{:.3f}".format),
            "OOD accuracy": runs["ood_accuracy"].map("{:.3f}".format),
            "converged": runs["run_id"]
            .isin(converged_lstms(lstm)["run_id"])
            .map({True: "yes", False: "no"}),
        }
    )


def cost(pop: wb.Population) -> str:
    train, measure = (pop.runs[f"{part}_seconds"].sum() / 3600 for part in ("train", "measure"))
    return (
        f"The {len(pop)} runs took {train + measure:.1f} core-hours, of which measuring was "
        f"{measure / (train + measure):.0%}. Code: commit "
        f"{', '.join(pop.runs['commit'].str[:7].unique())}."
    )


def blocks(pop: wb.Population, lstm: wb.Population) -> dict[str, str]:
    findings, scores = wb.findings(pop, lstm), wb.score_forecasts(pop).table
    words = {"replicates": "replicate", "differs": "differ", "not testable": "cannot be tested"}
    counts = findings["verdict"].value_counts()
    verdicts = " and ".join(f"{counts[key]} {word}" for key, word in words.items() if key in counts)
    ours = scores.query("predictor == 'ours: both' and models == 'all'").set_index("scheme")
    targeted = wb.analysis.targeted_summary(pop).query(
        "split == 'ood' and head_type in ('violation', 'twin_matching')"
    )
    targeted = targeted.assign(p_value=targeted["p_value"].map(p_value))
    auroc, within = ours["auroc"], ours.loc[HELD_OUT_WITHIN]
    return {
        "headline": (
            f"- Of the papers' {len(findings)} claims, {verdicts}.\n"
            f"- From ID data alone, the forecaster reaches AUROC {auroc['random splits']:.2f} on "
            f"random splits and {auroc['unseen setting']:.2f} within unseen settings. The authors "
            "report 0.88 and 0.74 on their own models.\n"
            f"- On two init seeds kept for a clean test, it reaches {auroc[HELD_OUT]:.2f}, and "
            f"{auroc[HELD_OUT_WITHIN]:.2f} within unseen settings, where the interval is wide "
            f"({within['auroc_low']:.2f} to {within['auroc_high']:.2f})."
        ),
        "rules": markdown(rules_table(pop).round(3).reset_index()),
        **{verdict: claims_table(findings[findings["verdict"] == verdict]) for verdict in words},
        "targeted": markdown(targeted.drop(columns="split").round(4)),
        "criteria": markdown(findings[["claim", "criterion"]].rename(columns=str.capitalize)),
        "clean test": forecast_table(scores[scores["held_out"]]),
        "forecast": forecast_table(scores[~scores["held_out"]]),
        "coverage": ", ".join(f"{c:.0%} ({scheme})" for scheme, c in ours["coverage"].items())
        + ".",
        "lstm": markdown(lstm_table(lstm)),
        "cost": cost(pop),
        "lstm cost": cost(lstm),
    }


def draw_explorer(pop: wb.Population) -> None:
    deep = wb.analysis.head_presence(pop).query("n_layers == 2 and n_heads == 2")
    ranked = deep.query("weight_decay == 0").sort_values(["hierarchical", "ood_accuracy"])["run_id"]
    explorer = wb.AttentionExplorer(pop, ranked.iloc[-1], compare=ranked.iloc[0])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1040, "height": 900}, device_scale_factor=1.5)
        page.set_content(f"<style>{explorer._css} .wb-patterns {{ display: none }}</style>")
        page.evaluate(DRAW, [explorer._esm, explorer.get_state()])
        page.locator(".wb-explorer").screenshot(path=IMAGES / "explorer.png")


def main() -> None:
    pop, lstm = (wb.load_population(ROOT / "checkpoints" / name) for name in ("paper", "lstm"))
    if pop.missing or lstm.missing:
        raise SystemExit("The docs describe the whole shipped populations, and runs are missing.")
    texts = blocks(pop, lstm)
    for path in [ROOT / "README.md", ROOT / "checkpoints/README.md", *ROOT.glob("docs/*.md")]:
        text = re.sub(
            r"<!-- ([\w ]+) -->\n.*?<!-- end -->",
            lambda match: f"<!-- {match[1]} -->\n\n{texts[match[1]]}\n\n<!-- end -->",
            path.read_text(encoding="utf-8"),
            flags=re.DOTALL,
        )
        path.write_text(text, encoding="utf-8")
    scatter = wb.viz.ablation_scatter(pop).update_layout(height=400, margin_t=48)
    wb.viz.save(scatter, IMAGES / "ablation.png", width=680)
    wb.viz.save(
        wb.viz.forecast_scatter(wb.score_forecasts(pop)), IMAGES / "forecast.png", width=680
    )
    draw_explorer(pop)


if __name__ == "__main__":
    main()
