"""Rewrite the docs' generated tables and pictures from the shipped population: `make docs`.

A table replaces whatever stands between `<!-- name -->` and `<!-- end -->`. Pictures need Chromium.
"""

import re
import shutil
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

import workbench as wb
from workbench.train.sweep import rules_table

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
HELD_OUT = "held-out seeds"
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


def blocks(pop: wb.Population, lstm: wb.Population | None) -> dict[str, str]:
    findings, runs, scores = wb.findings(pop, lstm), pop.runs, wb.score_forecasts(pop).table
    counts = findings["verdict"].value_counts()
    size = f"all {len(pop)} runs"
    if pop.missing:
        size = f"{len(pop)} of the {len(pop) + len(pop.missing)} runs, so they are provisional"
    ours = scores.query("predictor == 'ours: both' and models == 'all'").set_index("scheme")
    train, measure = (runs[f"{part}_seconds"].sum() / 3600 for part in ("train", "measure"))
    targeted = wb.analysis.targeted_summary(pop).query(
        "split == 'ood' and head_type in ('violation', 'twin_matching')"
    )
    targeted = targeted.assign(p_value=targeted["p_value"].map(p_value))
    seeds = ", ".join(map(str, runs["init_seed"].unique()))
    clean = ""
    if HELD_OUT in ours.index:
        clean = f" On two init seeds kept for a clean test, ours is {ours['auroc'][HELD_OUT]:.2f}."
    return {
        "scored": f"These scores come from {ours['n_models'].max()} runs.",
        "basis": f"These figures come from {size} (init seeds {seeds}).",
        "headline": (
            f"- Of the papers' {len(findings)} claims, {counts.get('replicates', 0)} replicate, "
            f"{counts.get('differs', 0)} differ and {counts.get('not testable', 0)} cannot "
            "be tested.\n- From ID data alone, the forecaster reaches AUROC "
            f"{ours['auroc']['random splits']:.2f} on random splits and "
            f"{ours['auroc']['unseen setting']:.2f} within unseen settings. The authors report "
            f"0.88 and 0.74 on their own models.{clean}"
        ),
        "rules": markdown(rules_table(pop).round(3).reset_index()),
        **{
            verdict: claims_table(findings[findings["verdict"] == verdict])
            for verdict in ("differs", "replicates", "not testable")
        },
        "targeted": markdown(targeted.drop(columns="split").round(4)),
        "criteria": markdown(findings[["claim", "criterion"]].rename(columns=str.capitalize)),
        "forecast": forecast_table(scores),
        "coverage": ", ".join(f"{c:.0%} ({scheme})" for scheme, c in ours["coverage"].items())
        + ".",
        "cost": (
            f"{len(pop)} runs took {train + measure:.1f} core-hours, of which measuring was "
            f"{measure / (train + measure):.0%}. Code: commit "
            f"{', '.join(runs['commit'].str[:7].unique())}."
        ),
    }


def draw_explorer(pop: wb.Population) -> None:
    deep = wb.analysis.head_presence(pop).query("n_layers == 2 and n_heads == 2")
    ranked = deep.sort_values(["hierarchical", "ood_accuracy"])["run_id"]
    explorer = wb.AttentionExplorer(pop, ranked.iloc[-1], compare=ranked.iloc[0])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1040, "height": 900}, device_scale_factor=1.5)
        page.set_content(f"<style>{explorer._css} .wb-patterns {{ display: none }}</style>")
        page.evaluate(DRAW, [explorer._esm, explorer.get_state()])
        page.locator(".wb-explorer").screenshot(path=IMAGES / "explorer.png")


def main() -> None:
    pop, baseline = wb.load_population(ROOT / "checkpoints/paper"), ROOT / "checkpoints/lstm"
    texts = blocks(pop, wb.load_population(baseline) if baseline.exists() else None)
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
