"""The tables of docs/audit.md, from what benchmarks/planting.py and audit_checks.py leave here."""

from pathlib import Path

import pandas as pd
from generate.markdown import table

HERE = Path(__file__).parent
MIN_LOSS = 0.1
MATCHING_F1 = 0.7
MAX_UNSEEN_EFFECT = 0.02


def _counts(cases: pd.DataFrame) -> dict[str, object]:
    misled = cases[(cases["ordinary"] - cases["reversed"]).round(3) >= MIN_LOSS]
    return {
        "Models": len(cases),
        "Misled": len(misled),
        "Named by the audit": (misled["f1"] >= MATCHING_F1).sum(),
        "Named first": (misled["rank"] == 1).sum(),
        "Lowest F1": f"{misled['f1'].min():.2f}",
        "Named by the regression": (misled["regression_f1"] >= MATCHING_F1).sum(),
    }


def _planted(part: str) -> str:
    cases = pd.read_csv(HERE / "planting.csv")
    cases = cases[cases["part"] == part]
    groups = [*cases.groupby("shortcut", sort=False), ("**all**", cases)]
    return table(pd.DataFrame({"Shortcut": name} | _counts(group) for name, group in groups))


def _quiet(checks: pd.DataFrame) -> str:
    shuffled = checks.query("part == 'shuffled'")
    unseen = checks.query("part == 'unseen'")
    effects = unseen["effect"].dropna()
    return (
        f"- With shuffled labels, {(shuffled['n_cues'] == 0).sum()} of {len(shuffled)} audits list "
        "no cue.\n"
        f"- In {len(effects)} audits, the table had a planted cue and the model had been tuned "
        f"without it. Its effect was under {MAX_UNSEEN_EFFECT} in "
        f"{(effects < MAX_UNSEEN_EFFECT).sum()}, and within that much of 0 in "
        f"{(effects.abs() < MAX_UNSEEN_EFFECT).sum()}. It ran from {effects.min():.3f} to "
        f"{effects.max():.3f}. The verdict was `used` in {(unseen['verdict'] == 'used').sum()}."
    )


def _speed(checks: pd.DataFrame) -> str:
    rows = checks.query("part == 'scale'")
    columns = {
        "Rows": rows["n_rows"].map("{:,.0f}".format),
        "Seconds to the page": rows["seconds"].map("{:.0f}".format),
        "Texts classified": rows["n_texts"].map("{:,.0f}".format),
        "Its estimate for those": rows["estimate"],
        "Peak memory, GB": rows["peak_gb"].map("{:.1f}".format),
    }
    return table(pd.DataFrame(columns))


def blocks() -> dict[str, str]:
    checks = pd.read_csv(HERE / "audit_checks.csv")
    return {
        "planting developed": _planted("developed"),
        "planting held out": _planted("held-out"),
        "audit quiet": _quiet(checks),
        "audit speed": _speed(checks),
    }
