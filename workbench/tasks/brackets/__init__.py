"""Is a string of brackets balanced? Counting them fits the training data as well as nesting."""

from workbench.data.task import Profile, Style, Task
from workbench.tasks.brackets.head_types import HEAD_TYPES
from workbench.tasks.brackets.rules import depths, equal_count, first_symbol, nested
from workbench.tasks.brackets.sampling import draw

TASK = Task(
    name="brackets",
    symbols=["(", ")"],
    max_length=40,
    rules={"nested": nested, "equal-count": equal_count, "first-symbol": first_symbol},
    head_types=HEAD_TYPES,
    draw=draw,  # Nested strings are too rare to find by chance.
    unit="bracket",
    description=(
        "A model says whether a string of brackets is balanced. EQUAL-COUNT asks only for as many "
        "opens as closes. NESTED also asks that the closes never outnumber the opens so far. "
        "FIRST-SYMBOL is a shortcut: True if the string starts with an open bracket."
    ),
    example="(()))(()())(()",
    profile=Profile("depth", depths, negative="violation"),
    styles={
        "equal-count": Style("EQUAL-COUNT", "#0072B2"),
        "nested": Style("NESTED", "#E69F00"),
        "first-symbol": Style("FIRST-SYMBOL", "#009E73"),
        "hierarchical": Style("hierarchical", "#CC79A7"),
        "violation": Style("violation", "#D55E00"),
        "twin_matching": Style("twin-matching", "#56B4E9"),
        "non_violation": Style("non-violation", "#332288"),
        "open": Style("open", "#117733"),
        "close": Style("close", "#999933"),
    },
    featured=["hierarchical", "violation", "twin_matching"],
)
