"""Each hand-built feature in words.

The tables below go from a feature's name to its sentence. Both may have slots, such as `{site}`,
which stand for any entry of `_STRINGS`, `_FACTS` or `_SITES`.
"""

import re

_STRINGS = {
    "positive": "balanced strings",
    "open": "strings with too many opens",
    "close": "strings with too many closes",
    "both": "all strings",
    "open_clean": "strings with two extra opens and no violation",
    "open_violating": "strings with two extra opens and a violation",
    "close_late": "strings with two extra closes that violate late",
    "close_early": "strings with two extra closes that violate early",
}
_FACTS = {
    "mean_depth": "mean nesting depth",
    "least": "the lowest nesting depth",
    "starts_closed": "starting with a close",
    "ends_open": "ending with an open",
    "gap": "the count gap",
}
_SITES = {
    "attention": "the last attention's output",
    "neurons": "the last MLP's neurons",
    "all_attention": "all attention's output",
    "before_mlp": "the stream before the last MLP",
    "after_mlp": "the stream after the last MLP",
}
_OUTPUTS = {
    "log_class_distance": "The log of the gap in margin between the two classes",
    "violation_cost": "What a violation adds to the margin, with two extra opens",
    "early_violation_cost": "What violating early adds to the margin, with two extra closes",
    "low_positive_cost": "What staying shallow adds to a balanced string's margin",
    "side_asymmetry": "The margin of violations with extra closes, less that with extra opens",
    "{strings}.log_spread": "The log of the margins' spread on {strings}",
    "{strings}.worst": "The margin of the least sure hundredth of {strings}",
    "{strings}.slope_{fact}": "How the margin rises with {fact}, on {strings}",
    "{strings}.relative_slope_{fact}": "How much of the margins' spread on {strings} is {fact}",
    "{strings}.rank_mean_depth": "The correlation of margin with mean nesting depth, on {strings}",
    "{strings}.at_gap_zero": "A violation's margin, extrapolated to equal counts from {strings}",
}
_HEADS = {
    "heads.{strings}.most_on_violations": "The most that a last-layer head prefers violations, on "
    "{strings}",
    "heads.{strings}.least_on_violations": "The least that a last-layer head prefers violations, "
    "on {strings}",
    "heads.{strings}.hierarchical_score": "The best head's hierarchical score on {strings}",
    "heads.first_layer_unevenness": "How far the first layer's attention is from uniform",
    "heads.last_layer_unevenness": "How far the last layer's attention is from uniform",
    "ablation.{strings}": "What uniform attention adds to the margin of {strings}",
    "weights.n_layers": "The number of layers",
    "weights.log_mlp_size": "The log of the size of the MLPs' input weights",
}
_GEOMETRY = {
    "sides_cosine": "how alike extra opens and extra closes look",
    "sides_log_ratio": "how much further extra opens move it than extra closes",
    "violation_shift": "how far a violation moves it",
    "violation_toward_close": "how far a violation moves it towards extra closes",
    "violation_cosine": "how nearly a violation points towards extra closes",
    "violating_off_line": "how far balanced strings lie from the midpoint of the violating kinds",
    "violating_as_close": "how much violations with extra opens look like extra closes",
    "violating_as_open": "how much violations with extra opens look like extra opens",
    "late_as_close": "how much late violations look like early ones",
    "low_positive_as_close": "how much shallow balanced strings look like extra closes",
    "far_as_close": "how much four extra closes look like two",
    "{strings}.pull_of_{fact}": "how {fact} pulls {strings} towards extra closes",
    "violation_probe": "how well a probe finds violations",
    "{strings}_probe.violation": "how much a violation excites a probe for {strings}",
    "{strings}_probe.early_violation": "how much violating early excites a probe for {strings}",
    "share_of_counts": "the share of variance that the counts explain",
    "share_of_violations": "the further share of variance that violations explain",
    "share_of_first_symbol": "the further share of variance that the first bracket explains",
}
_TREND = {
    "nearest_negative": "the angle from balanced strings to the nearest unbalanced ones",
    "widest_positive": "the widest angle among balanced strings",
    "probe_accuracy": "the accuracy of a linear probe of the margin",
}
_EXTRAPOLATED = {
    "angle": "the angle of violations from balanced strings",
    "turned": "the share of violations that turn far from balanced strings",
    "past_halfway": "the share of violations over halfway to unbalanced strings",
    "past_nearest_negative": "the share of violations beyond the nearest unbalanced strings",
    "probe_margin": "the margin that a probe gives violations",
    "probe_says_false": "the share of violations that a probe rejects",
    "closeness_to_negatives": "how close violations come to unbalanced strings",
    "nearer_a_negative": "the share of violations whose nearest string is unbalanced",
}
_WORDS_BY_SLOT = {"strings": _STRINGS, "fact": _FACTS, "site": _SITES}


def _templates() -> dict[str, str]:
    """Every feature's full name and whole sentence, with their slots unfilled."""
    in_site = "In {site}, "
    extrapolated = "In {site}, extrapolated from {strings} to equal counts, "
    templates = {}
    for name_start, sentence_start, table in (
        ("outputs.", "", _OUTPUTS),
        ("internals.", "", _HEADS),
        ("internals.{site}.", in_site, _GEOMETRY),
        ("internals.trend.{site}.", in_site, _TREND),
        ("internals.trend.{site}.{strings}.", extrapolated, _EXTRAPOLATED),
    ):
        for name, text in table.items():
            templates[name_start + name] = sentence_start + text
    return templates


_SLOT_PATTERNS = {slot: f"(?P<{slot}>{'|'.join(words)})" for slot, words in _WORDS_BY_SLOT.items()}
_SENTENCE_BY_PATTERN = {
    re.compile(name.format(**_SLOT_PATTERNS)): sentence for name, sentence in _templates().items()
}


def meaning(name: str) -> str:
    """What the feature of this name measures. A name that has no sentence is returned as it is."""
    for pattern, sentence in _SENTENCE_BY_PATTERN.items():
        match = pattern.fullmatch(name)
        if match:
            words = {slot: _WORDS_BY_SLOT[slot][key] for slot, key in match.groupdict().items()}
            return sentence.format(**words)
    return name
