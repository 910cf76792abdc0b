"""Small populations that are unlike the shipped ones, each made once per session."""

from functools import wraps

from own_tasks import GRID, SMALL, sweep, vowels

import workbench as wb

RULES = ["<b>most</b> $x$", "</script><i>first"]
TYPES = ["<u>vowel", "a & b"]


def once(make):
    """`functools.cache`, for an argument that has no hash: pytest's `tmp_path_factory`."""
    made = []

    @wraps(make)
    def get(folders):
        if not made:
            made.append(make(folders))
        return made[0]

    return get


@once
def hostile(folders):
    """A user's task, opened without its code. Every name looks like markup."""
    plain = vowels()
    task = plain.replace(
        name="<i>R&D",
        rules=dict(zip(RULES, plain.rules.values(), strict=True)),
        head_types=[
            wb.HeadType(TYPES[0], plain.head_types[0].favoured),
            wb.HeadType(TYPES[1], lambda s: [c in "ab" for c in s]),
        ],
    )
    grid = GRID | {"heads": [2], "replicates": 2, "disambiguate": [0, 0.1], "learning_rate": 0.01}
    return wb.load_population(sweep(folders.mktemp("hostile"), task=task, data=SMALL, **grid).path)


@once
def sentences(folders):
    """From labelled sentences alone: no rules, and no head types."""
    data = wb.make_dataset(wb.DataConfig(**SMALL), task=wb.tasks.agreement)
    data = wb.Dataset(*(wb.Split(data[s].strings, data[s].labels) for s in ("train", "id", "ood")))
    return sweep(folders.mktemp("sentences"), dataset=data, heads=[2], replicates=2, **GRID)


@once
def blends(folders):
    """No decay, no seeds and no history."""
    pop, shares = hostile(folders), [0, 0.25, 0.5, 1]
    a, b = map(pop.model, pop.runs.run_id[:2])
    models = {f"blend-{share}": wb.interpolate(a, b, share) for share in shares}
    columns, out = {"<s>share": shares, "lowest": list("xxyy")}, folders.mktemp("blends")
    return wb.Population.from_models(models, pop, out, columns=columns, workers=1, progress=False)


def joined(folders):
    """Trained runs beside given ones."""
    return wb.concat({"<em>trained": hostile(folders), "given": blends(folders)})
