/* global CircuitsVis, Plotly, wbElement, wbExplorer, wbLibrary, wbLocalModel, wbPlot, wbQuiet, wbSelect */

const WB_REACH = 11; // Pixels.

function wbPoints(figure) {
  return figure.data.flatMap((trace) => (trace.customdata ?? []).map((runId, n) => ({ runId, x: trace.x[n], y: trace.y[n] })));
}

/** A figure whose last trace rings the given runs. */
function wbRinged(figure, runIds) {
  const found = wbPoints(figure).filter(({ runId }) => runIds.includes(runId));
  const ring = { ...figure.data.at(-1), x: found.map(({ x }) => x), y: found.map(({ y }) => y) };
  return { ...figure, data: [...figure.data.slice(0, -1), ring] };
}

/** The exported page: the population above, and below it the models that the page carries. */
function wbPage(page) {
  const model = wbLocalModel(page), status = wbQuiet("");
  const carried = (runId) => page.models.find(({ facts }) => facts.run_id === runId);
  const scatter = wbPlot(open), curve = wbPlot(() => {});
  const choice = wbSelect("Show", page.scatters.map(({ name }, n) => [n, name]), draw);
  let drawn = "";

  /** A click anywhere in a square opens its model, however crowded the square is. */
  function open({ customdata, x, y, xaxis, yaxis }) {
    const gap = (point) => Math.hypot(xaxis.d2p(point.x) - xaxis.d2p(x), yaxis.d2p(point.y) - yaxis.d2p(y));
    const near = wbPoints(page.scatters[choice.select.value].figure).filter((point) => carried(point.runId) && gap(point) < WB_REACH);
    const runId = carried(customdata) ? customdata : (near.sort((a, b) => gap(a) - gap(b))[0]?.runId ?? customdata);
    if (carried(runId)) model.send({ action: "show", arguments: [runId, 0] });
    else status.textContent = `This page does not carry ${runId}. It can open the points with a square around them.`;
  }

  function draw() {
    const shown = model.get("facts").map(({ run_id }) => run_id), wanted = JSON.stringify([choice.select.value, shown]);
    status.textContent = `${shown[0]} is open below. Click a point with a square around it to open another.`;
    if (wanted === drawn) return;
    drawn = wanted;
    scatter.update(wbRinged(page.scatters[choice.select.value].figure, shown));
    curve.update(carried(shown[0]).curve);
  }

  wbLibrary("Plotly").provide(Plotly);
  wbLibrary("CircuitsVis").provide(CircuitsVis);
  const plots = wbElement(".wb-plots", {}, scatter.node, curve.node);
  document.querySelector("#population").replaceChildren(wbElement(".wb-row", {}, choice.label, status), plots);
  document.querySelector("#models").replaceChildren(wbExplorer(model).node);
  model.on("change:facts", draw);
  draw();
  return model;
}
