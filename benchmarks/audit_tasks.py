"""The toy tasks of the audit's benchmark."""

import numpy as np

import workbench as wb


def _drawing(symbols: str, shortest: int, longest: int):  # noqa: ANN202
    return lambda rng: "".join(rng.choice(list(symbols), rng.integers(shortest, longest + 1)))


def _mostly_vowels(string: str) -> bool:
    return sum(c in "aeio" for c in string) > len(string) / 2


VOWELS = wb.Task(
    "vowels",
    list("aeiobcd"),
    12,
    {"mostly_vowels": _mostly_vowels, "starts_with_one": lambda s: s[0] in "aeio"},
    _drawing("aeiobcd", 6, 12),
    settings={"data": {"n_train": 20_000}, "examples": 40_000},
)
RISE = wb.Task(
    "rise",
    list("0123456789"),
    10,
    {
        "last_above_first": lambda s: s[-1] > s[0],
        "highest_after_lowest": lambda s: s.index(max(s)) > s.index(min(s)),
    },
    _drawing("0123456789", 5, 10),
)

_rng = np.random.default_rng(0)
_strings = list(dict.fromkeys(VOWELS.sample(_rng) for _ in range(20_000)))
SETTLED = wb.Dataset(wb.Split(_strings, list(map(_mostly_vowels, _strings))))
"""Vowels, with the strings on which the two rules disagree left in."""

_ERRANDS = ["open", "shut", "wait", "look", "knock"]
DEVELOPED_ON = (
    VOWELS,
    RISE,
    wb.Task(
        "motif",
        list("abcd"),
        12,
        {"has_ab": lambda s: "ab" in s, "is_long": lambda s: len(s) > 9},
        _drawing("abcd", 7, 12),
    ),
    wb.Task(
        "door",
        _ERRANDS,
        12,
        {
            "left_shut": lambda s: s.rfind("shut") > s.rfind("open"),
            "mostly_shut": lambda s: s.count("shut") > s.count("open"),
        },
        lambda rng: " ".join(rng.choice(_ERRANDS, rng.integers(6, 13))),
    ),
)
_SKIES = ["sun", "wind", "cloud", "rain", "hail", "snow"]
HELD_OUT = (
    wb.Task(
        "ends",
        list("xyz"),
        12,
        {"same_ends": lambda s: s[0] == s[-1], "few_z": lambda s: 3 * s.count("z") < len(s)},
        _drawing("xyz", 8, 12),
        settings={"data": {"n_train": 50_000}},
    ),
    wb.Task(
        "weather",
        _SKIES,
        10,
        {
            "sun_before_rain": lambda s: f"{s} sun".find("sun") < f"{s} rain".find("rain"),
            "ends_dry": lambda s: s.split()[-1] in _SKIES[:3],
        },
        lambda rng: " ".join(rng.choice(_SKIES, rng.integers(6, 11))),
    ),
)
"""Written after the method was frozen. A change to the method needs new ones."""
