"""Does a sentence's verb agree with its subject? The nearest noun fits the training data too."""

from functools import partial

from workbench.data.head_types import HeadType
from workbench.data.task import Style, Task
from workbench.tasks.agreement import grammar, roles

TASK = Task(
    name="agreement",
    symbols=grammar.WORDS,
    max_length=grammar.MAX_LENGTH,
    rules={
        "subject": partial(roles.agrees_with, roles.subject),
        "nearest": partial(roles.agrees_with, roles.nearest_noun),
        "first-noun": partial(roles.agrees_with, roles.first_noun),
    },
    sample=grammar.sentence,
    head_types=[
        HeadType("subject", roles.subject),
        HeadType("nearest_noun", roles.nearest_noun),
        HeadType("first_noun", roles.first_noun),
        HeadType("nouns", roles.nouns),
        HeadType("verb", roles.verb),
    ],
    description=(
        "A model says whether a sentence is grammatical. SUBJECT asks that the verb has the number "
        "of the sentence's subject, and NEAREST that of the noun just before it. FIRST-NOUN is a "
        "shortcut that fails when a sentence opens with a phrase."
    ),
    example="the cat near the old dogs sleeps",
    styles={
        "subject": Style("SUBJECT", "#E69F00"),
        "nearest": Style("NEAREST", "#0072B2"),
        "first-noun": Style("FIRST-NOUN", "#009E73"),
    },
    # Agreement is an exclusive or, and Adam's L2 decay holds these models at chance.
    settings={
        "optimizer": "adamw",
        "learning_rate": 1e-4,
        "batch_size": 8,
        "schedule": "constant",
        "layers": [1, 2],
        "heads": [2],
        "weight_decay": [0, 0.3],
        "replicates": 3,
        "examples": 120_000,
        "data": {"n_train": 100_000},
    },
)
