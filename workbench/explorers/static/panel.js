/* global wbChip, wbElement, wbFill, wbPatterns, wbQuiet, wbSelect, wbSetOptions, wbStrips */

const WB_SLIDER_MS = 120;

/** Filters, and the list of the runs that pass them. */
function wbPicker(catalogue, facets, choose) {
  let current = null;
  const filters = facets.map(({ title, values }) => wbSelect(title, [["", "any"], ...values.entries()], narrow));
  const runs = wbSelect("Model", [], choose), count = wbQuiet("");
  const passes = (run) => filters.every(({ select }, n) => !select.value || run.facets[n].includes(Number(select.value)));

  function list() {
    const found = catalogue.filter(passes);
    const describe = ({ run_id, ood_accuracy }) => [run_id, ood_accuracy === null ? run_id : `${run_id}  (OOD ${ood_accuracy.toFixed(2)})`];
    wbSetOptions(runs.select, (found.length ? found : [current]).map(describe));
    runs.select.value = current.run_id;
    count.textContent = found.length ? `${found.length} to choose from` : "no model passes these filters";
    return found;
  }

  function narrow() {
    const found = list();
    if (found.length && !found.includes(current)) choose(found[0].run_id);
  }

  function update(runId) {
    if (runId === current?.run_id) return;
    current = catalogue.find(({ run_id }) => run_id === runId);
    if (!passes(current)) filters.forEach(({ select }) => (select.value = ""));
    list();
  }

  const rows = [filters.map(({ label }) => label), [runs.label, count]].filter((row) => row.length);
  return { node: wbElement("", {}, rows.map((row) => wbElement(".wb-row", {}, row))), update };
}

/** A slider over the checkpoints whose weights are at hand. */
function wbCheckpoints(seek) {
  const text = wbElement("span"), slider = wbElement("input", { type: "range", min: 0, ariaLabel: "Checkpoint", oninput: move });
  const node = wbElement("label.wb-row.wb-checkpoints", {}, "Checkpoint", slider, text);
  let facts = null, wanted = null, timer = null;

  function describe() {
    const last = slider.value === slider.max ? " (final)" : "";
    slider.ariaValueText = text.textContent = `${facts.checkpoints[slider.value].toLocaleString("en")} examples seen${last}`;
  }

  function move() {
    wanted = facts.checkpoints[slider.value];
    describe();
    clearTimeout(timer);
    timer = setTimeout(() => seek(wanted), WB_SLIDER_MS);
  }

  function update(next, failed) {
    // While the slider is ahead of the kernel, older answers must not pull it back.
    if (failed || next.run_id !== facts?.run_id || next.examples_seen === wanted) wanted = null;
    facts = next;
    node.hidden = facts.checkpoints.length < 2;
    if (node.hidden || wanted !== null) return;
    slider.max = facts.checkpoints.length - 1;
    slider.value = facts.checkpoints.indexOf(facts.examples_seen);
    describe();
  }

  return { node, update };
}

/** A number, and where ablation has moved it. */
function wbFigure(name, intact, now, ablated) {
  const value = (ablated ? now : intact)?.toFixed(3) ?? "…";
  const before = ablated && intact !== undefined && wbQuiet(`${intact.toFixed(3)} → `);
  return wbElement(".wb-figure", {}, wbElement(".wb-quiet", {}, name), before, wbElement("b", {}, value));
}

function wbPanel(model, index, act) {
  const setup = model.get("setup");
  const picker = wbPicker(model.get("catalogue"), setup.filters, (runId) => act("show", runId, index));
  const checkpoints = wbCheckpoints((seen) => act("seek", seen, index));
  const strips = wbStrips(setup, (layer, head) => act("toggle", layer, head, index));
  const figures = wbElement(".wb-row.wb-figures"), verdict = wbElement(".wb-verdict", { role: "status" }), patterns = wbPatterns();
  const node = wbElement(".wb-panel", {}, picker.node, checkpoints.node, figures, verdict, strips.node, patterns.node);

  function drawFigures(facts, shown) {
    const now = model.get("accuracies")[index], ablated = facts.ablated.length > 0;
    const probability = wbFigure("P(True)", shown?.intact_probability, shown?.probability, ablated);
    const rule = facts.rule && wbElement(".wb-figure", {}, wbElement(".wb-quiet", {}, "Rule, intact"), wbChip(facts.rule.label, facts.rule.colour));
    const accuracy = (split) => wbFigure(`${split.toUpperCase()} accuracy`, facts[`${split}_accuracy`], now?.[split], ablated);
    wbFill(figures, probability, rule && [accuracy("id"), accuracy("ood"), rule]);
    const lost = ablated && now?.lost_task, counting = ablated && now?.progress !== undefined;
    verdict.classList.toggle("wb-lost", Boolean(lost));
    verdict.textContent = lost ? "This ablation loses the task: it breaks the model."
      : counting ? `Running the test strings: ${Math.round(100 * now.progress)}%` : "";
  }

  function update(withStrips) {
    const facts = model.get("facts")[index], view = model.get("view"), shown = view.models?.[index];
    node.hidden = !facts;
    if (!facts) return;
    picker.update(facts.run_id);
    checkpoints.update(facts, Boolean(model.get("message")));
    drawFigures(facts, shown);
    if (!withStrips) return;
    strips.update(view, shown, facts.ablated, model.get("stretch"));
    patterns.update(shown, view.symbols, facts.run_id);
  }

  return { node, update, close: patterns.close };
}
