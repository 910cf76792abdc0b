import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench import viz

ACCURACIES = {"id_accuracy": [1.0, 0.5, 0.9], "ood_accuracy": [0.1, 1.0, 0.8]}


@pytest.mark.parametrize(("component", "rows"), [("z", 4), ("resid_pre", 2)])
def test_the_patching_map_draws_each_change_in_its_place(model, component, rows):
    table = wb.patching_map(model, "(()", "()(", component)
    figure = viz.patching_map(table.sample(frac=1, random_state=0))
    np.testing.assert_array_equal(figure.data[0].z, table["change"].to_numpy().reshape(rows, 5))
    assert figure.layout.xaxis.ticktext == ("BOS", "(", ")<br>(", "(<br>)", "EOS")
    assert figure.layout.yaxis.ticktext[-1] == ("L1H1" if component == "z" else "layer 1")
    assert (
        figure.layout.coloraxis.cmax == -figure.layout.coloraxis.cmin == table["change"].abs().max()
    )


@pytest.mark.parametrize("texts", [["(()"], ["(()", "()", ")("]])
def test_attribution_draws_every_component(model, texts):
    table = wb.attribute(model, texts)
    figure = viz.attribution(table)
    assert {trace.name: list(trace.x) for trace in figure.data} == table.to_dict("list")
    assert list(figure.layout.yaxis.ticktext) == list(table)


def test_curves_show_id_beside_ood():
    path = viz.interpolation_path(pd.DataFrame({"share": [0, 1, 0.5], **ACCURACIES}))
    steered = viz.intervention_effects(pd.DataFrame({"intervention": [0, 1, 0.5], **ACCURACIES}))
    for figure in path, steered:
        assert [(trace.name, trace.x, trace.y) for trace in figure.data] == [
            ("ID", (0, 0.5, 1), (1, 0.9, 0.5)),
            ("OOD", (0, 0.5, 1), (0.1, 0.8, 1)),
        ]


def test_named_interventions_get_a_row_each_and_stay_text():
    table = pd.DataFrame({"intervention": ["<b>", "flat", "<b>"], **ACCURACIES})
    figure = viz.intervention_effects(table)
    assert figure.layout.yaxis.ticktext == ("&lt;b&gt;", "flat")
    assert [(list(t.x), t.y) for t in figure.data] == [(x, (0, 1, 0)) for x in ACCURACIES.values()]


@pytest.mark.parametrize(
    "name", ["attribution", "interpolation_path", "intervention_effects", "patching_map"]
)
def test_another_table_is_refused(name):
    with pytest.raises(wb.WorkbenchError, match=r"draws a table from wb\."):
        getattr(viz, name)(pd.DataFrame(ACCURACIES))
