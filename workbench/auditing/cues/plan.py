"""Which cues an audit tests, and on which texts. The plan is made before any model is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Cue, Hosts, Labelled, Pair
from workbench.auditing.cues.fields import InField
from workbench.auditing.cues.meanings import Encoder
from workbench.auditing.cues.own import FunctionCue
from workbench.auditing.cues.readings import symbol_readings, tied_readings
from workbench.auditing.cues.search import find_ties
from workbench.auditing.cues.ties import ERROR_RATE, Tie, beyond_chance, counts_of, tie_of
from workbench.auditing.cues.trials import Trial, pairs_for, texts_of
from workbench.classifiers.panel import Panel
from workbench.data.dataset import Dataset, Split, sampled, shuffled
from workbench.data.examples import Example, n_characters
from workbench.data.tokens import Alphabet

_MAX_TRAINING_ROWS = 100_000
_MAX_TRAINING_CHARACTERS = 10_000_000
"""A larger table is sampled. This much is searched in about a minute, and in about 2 GB."""
_MAX_ID_HOSTS = 2_000
_MAX_CUES = 30
_MIN_CUES = 10
_MAX_PAIRS = 64
_MIN_PAIRS = 40
"""With fewer pairs, no interval is narrow enough to show that a cue is unused."""
_TEXT_BUDGET = 4_000
"""The ID rows and the edits of the table's cues together. A larger table shows more cues, and each
then gets fewer pairs. Beside 1,000 ID rows, there is room for `_MIN_PAIRS` of every cue."""
_TOKEN_BUDGET = 300_000
"""All the edits together. DistilBERT reads this much in about four minutes on two cores. Only
tables of long texts reach it, and they get fewer pairs, and then fewer cues."""


@dataclass(frozen=True, eq=False)
class Plan:
    table: Labelled
    """The training texts that were searched."""
    hosts: Hosts
    alphabet: Alphabet | None
    """For strings of symbols, the alphabet that an edit must keep to. None for text."""
    n_pairs: int
    """How many pairs are sought for each cue."""
    seed: int
    n_tried: int = 0
    """How many candidates the search tried."""
    n_tied: int = 0
    """How many distinct cues the search found. Not all of them need be tested."""
    pairs: Mapping[Tie, Sequence[Pair]] = field(default_factory=dict)

    def _is_readable(self, pair: Pair) -> bool:
        alphabet = self.alphabet
        return not alphabet or not any(map(alphabet.fault_in, (pair.with_cue, pair.control)))

    def with_ties(self, ties: Sequence[Tie]) -> "Plan":
        """The plan, with pairs of texts added for each of these cues.

        Each cue's random numbers are seeded by its name, so adding a cue changes no other's pairs.
        """
        pairs = dict(self.pairs)
        for tie in ties:
            rng = np.random.default_rng([self.seed, *tie.cue.name.encode(errors="replace")])
            # For a cue that favours no class yet, a third of the pairs go on choosing one.
            count = self.n_pairs if tie.favoured else self.n_pairs * 3 // 2
            pairs[tie] = pairs_for(tie, self.hosts, count, rng, self._is_readable)
        return replace(self, pairs=pairs)

    @property
    def texts(self) -> list[Example]:
        return [text for pairs in self.pairs.values() for text in texts_of(pairs)]

    def run(self, panel: Panel, progress: bool) -> list[Trial]:
        probabilities = panel.probabilities(self.texts, "Testing cues" if progress else None)
        trials = []
        start = 0
        for tie, pairs in self.pairs.items():
            stop = start + len(texts_of(pairs))
            trials.append(Trial.of(tie, pairs, probabilities[:, start:stop]))
            start = stop
        return trials


def _distinct(split: Split) -> Split:
    """Each text once, with its last label. A repeat would let chance ties through."""
    row_of = {text: row for row, text in enumerate(split)}
    return split.take(list(row_of.values()))


def _searched_rows(train: Split) -> Split:
    """The distinct training rows, shuffled; or a sample, if they are too many or too long."""
    train = _distinct(train)
    mean_characters = max(sum(map(n_characters, train)) / len(train), 1)
    size = min(_MAX_TRAINING_ROWS, int(_MAX_TRAINING_CHARACTERS / mean_characters))
    return shuffled(sampled(train, size))


def _worth_testing(ties: list[Tie], count: int) -> list[Tie]:
    """Up to `count` of the ties, which are given best first.

    The best of each kind of cue come first, so that a table with hundreds of telling words still
    has its hashtags and its length tested. The other ties follow in order.
    """
    first_of_kind: dict[str, Tie] = {}
    for tie in ties:
        first_of_kind.setdefault(tie.cue.kind, tie)
    firsts = list(first_of_kind.values())
    return [*firsts, *(tie for tie in ties if tie not in firsts)][:count]


def _within_budget(
    pairs: Mapping[Tie, Sequence[Pair]], n_texts: int, seed: int
) -> dict[Tie, list[Pair]]:
    """As many of the pairs as `n_texts` distinct texts allow, in their old order.

    The cues take turns, each with a random pair of its own.
    """
    rng = np.random.default_rng([seed, 8])
    turn_of = {}
    for tie, own_pairs in pairs.items():
        for place, turn in enumerate(rng.permutation(len(own_pairs))):
            turn_of[tie, place] = turn
    queue = sorted(turn_of, key=turn_of.__getitem__)

    texts: set[Example] = set()
    kept = set()
    for tie, place in queue:
        new_texts = set(texts_of([pairs[tie][place]])) - texts
        if len(texts) + len(new_texts) <= n_texts:
            texts |= new_texts
            kept.add((tie, place))
    return {
        tie: [pair for place, pair in enumerate(own_pairs) if (tie, place) in kept]
        for tie, own_pairs in pairs.items()
    }


def _users_tie(cue: Cue, table: Labelled, n_cues: int) -> Tie:
    """A user's cue as a tie. It favours no class unless it is tied to a class beyond chance.

    The user's `n_cues` cues share the error rate.
    """
    counts = counts_of(cue.has(table.corpus), table)
    is_tied = beyond_chance(counts[None], table.class_sizes, ERROR_RATE / n_cues)[0]
    return replace(tie_of(cue, table) if is_tied else Tie(cue, favoured=()), is_users=True)


def _gives_way_to(searched: Cue, users: Cue, corpus: Corpus) -> bool:
    """Whether a cue from the search is dropped for one of the user's.

    It is if they have exactly the same name, even if they mark different texts, since cues are
    looked up by name. If the names differ only in letter case, they must also mark the same texts.
    """
    if searched.name == users.name:
        return True
    if searched.name.casefold() != users.name.casefold():
        return False
    return np.array_equal(searched.has(corpus), users.has(corpus))


def _in_each_field(own_cues: Sequence[Cue], field_names: Sequence[str]) -> list[Cue]:
    """In pairs, a user's word is one cue for each text. A function is given the whole pair."""
    cues: list[Cue] = []
    for cue in own_cues:
        if field_names and not isinstance(cue, FunctionCue):
            cues += [InField(cue, field, name) for field, name in enumerate(field_names)]
        else:
            cues.append(cue)
    return cues


def plan_cues(
    data: Dataset,
    own_cues: Sequence[Cue],
    encoder: Encoder | None,
    symbols: tuple[Alphabet, Mapping[str, str]] | None,
    n_scored: int,
    seed: int,
) -> Plan:
    """Find the cues, add the user's, and make the pairs of texts that test each.

    `symbols` is None for text. For other strings it is their alphabet, and a mapping from edits to
    the ID strings that they were made from. `n_scored` is how many ID texts the model reads anyway.
    """
    field_names = data.task.fields if data.task else ()
    own_cues = _in_each_field(own_cues, field_names)
    train = _searched_rows(data.train)
    on_id = shuffled(sampled(_distinct(data.id), _MAX_ID_HOSTS))
    table = Labelled(Corpus(train), train.targets, data.classes)
    host_targets = np.concatenate([on_id.targets, train.targets])
    hosts = Hosts(Corpus([*on_id, *train]), host_targets, data.classes, n_preferred=len(on_id))

    # A pair is two texts, and `lengths` are in tokens.
    affordable_pairs = int(_TOKEN_BUDGET / (2 * max(table.corpus.lengths.mean(), 1)))
    n_pairs = int(np.clip(affordable_pairs // _MAX_CUES, _MIN_PAIRS, _MAX_PAIRS))
    n_cues = int(np.clip(affordable_pairs // n_pairs, _MIN_CUES, _MAX_CUES))
    if symbols is None:
        alphabet = None
        ties, n_tried = find_ties(table, encoder, field_names)
        chosen = _worth_testing(ties, n_cues)
    else:
        alphabet, source_of = symbols
        readings = symbol_readings(data.train, alphabet)
        n_tried = len(readings)
        ties = chosen = tied_readings(readings, data, source_of)

    users_ties = [_users_tie(cue, table, len(own_cues)) for cue in own_cues]
    for own_cue in own_cues:
        chosen = [tie for tie in chosen if not _gives_way_to(tie.cue, own_cue, table.corpus)]
    plan = Plan(table, hosts, alphabet, n_pairs, seed, n_tried, n_tied=len(ties))
    plan = plan.with_ties([*users_ties, *chosen])
    if symbols is not None:
        return plan
    wanted = {tie: plan.pairs[tie] for tie in chosen}
    affordable = _within_budget(wanted, _TEXT_BUDGET - n_scored, seed)
    return replace(plan, pairs={**plan.pairs, **affordable})
