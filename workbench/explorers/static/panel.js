/* global wbChip, wbElement, wbFill, wbPatterns, wbQuiet, wbRanking, wbSelect, wbSetOptions, wbStrips, wbWords */

const WB_SLIDER_MS = 120, WB_MOST_CLASSES = 5;

/** Filters, and the list of the runs that pass them. */
function wbPicker(catalogue, { filters: facets, splits }, choose) {
  let current = null;
  const filters = facets.map(({ title, values }) => wbSelect(title, [["", "any"], ...values.map((value) => [value, value])], narrow));
  const runs = wbSelect("Model", [], choose), count = wbQuiet("");
  const passes = (run) => filters.every(({ select }, n) => !select.value || run.facets[n].includes(select.value));

  function list() {
    const found = catalogue.filter(passes);
    const split = splits.at(-1), describe = (run) => [run.run_id, split ? `${run.run_id}  (${split.toUpperCase()} ${run[`${split}_accuracy`].toFixed(2)})` : run.run_id];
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

  if (!splits.length && catalogue.length === 1) return { node: wbElement(".wb-row.wb-quiet", {}, catalogue[0].run_id), update() {} };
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

/** For a rule's two answers, P(True). Otherwise the likeliest few classes before or after ablation, in their order. */
function wbClassFigures({ classes, text }, shown, ablated) {
  if (classes.length === 2 && !text) return [wbFigure(`P(${classes[1]})`, shown?.intact_probability, shown?.probability, ablated)];
  const byClass = (probability) => (typeof probability === "number" ? [1 - probability, probability] : probability);
  const before = byClass(shown?.intact_probability), after = byClass(shown?.probability);
  const most = (n) => (shown ? Math.max(before[n], after[n]) : 0);
  const likeliest = [...classes.keys()].sort((a, b) => most(b) - most(a)).slice(0, WB_MOST_CLASSES).sort((a, b) => a - b);
  return likeliest.map((n) => wbFigure(`P(${classes[n]})`, before?.[n], after?.[n], ablated));
}

/** One model's numbers and strips, and apart from them its full patterns. */
function wbPanel(model, index, act, set) {
  const setup = model.get("setup"), look = (layer) => set("layer", Number(layer));
  const picker = wbPicker(model.get("catalogue"), setup, (runId) => act("show", runId, index));
  const checkpoints = wbCheckpoints((seen) => act("seek", seen, index));
  const strips = wbStrips(setup, (layer, head) => act("toggle", layer, head, index), look), patterns = wbPatterns(setup, look);
  const figures = wbElement(""), verdict = wbElement(".wb-verdict", { role: "status" });
  const title = wbElement(".wb-panel-title");
  const words = setup.has_kernel && setup.text ? wbWords(model, index, act) : null;
  const ranking = setup.has_kernel ? wbRanking(model, index, act, set) : null;
  const node = wbElement(".wb-panel", {}, title, picker.node, checkpoints.node, figures, verdict, words?.node, ranking?.node, strips.node);

  function drawTitle(facts) {
    title.hidden = !facts.title;
    title.textContent = facts.title?.text ?? "";
    node.classList.toggle("wb-titled", Boolean(facts.title));
    node.style.setProperty("--wb-title", facts.title?.colour ?? "");
  }

  function drawFigures(facts, shown) {
    const now = model.get("accuracies")[index], ablated = facts.ablated.length > 0, { sample } = facts;
    const rule = facts.rule && wbElement(".wb-figure", {}, wbElement(".wb-quiet", {}, "Rule, intact"), wbChip(facts.rule.label, facts.rule.colour));
    const intact = (split) => (ablated ? sample[split].accuracy : facts[`${split}_accuracy`]);
    const scores = [...setup.splits.map((split) => wbFigure(`${split.toUpperCase()} accuracy`, intact(split), now?.[split], ablated)), rule];
    const chances = wbClassFigures(setup, shown, ablated), rows = chances.length > 2 ? [chances, scores] : [[...chances, ...scores]];
    wbFill(figures, rows.map((row) => wbElement(".wb-row.wb-figures", {}, row)));
    const lost = ablated && facts.learned && now?.lost_task, thinned = setup.splits.filter((split) => ablated && sample[split].count < sample[split].of);
    const counts = thinned.map((split) => `${sample[split].count.toLocaleString("en")} of ${sample[split].of.toLocaleString("en")} ${split.toUpperCase()}`);
    verdict.classList.toggle("wb-lost", Boolean(lost));
    verdict.textContent = [
      facts.learned === false && "This model has not learned the task.",
      lost && "This ablation loses the task: it breaks the model.",
      ablated && now?.progress !== undefined && `Running the test strings: ${Math.round(100 * now.progress)}%.`,
      counts.length && `Before and after are on ${counts.join(" and ")} strings.`,
    ].filter(Boolean).join(" ");
  }

  function update(withStrips) {
    const facts = model.get("facts")[index], view = model.get("view"), shown = view.models?.[index];
    node.hidden = patterns.node.hidden = !facts;
    if (!facts) return words?.close();
    drawTitle(facts);
    picker.update(facts.run_id);
    checkpoints.update(facts, Boolean(model.get("message")));
    drawFigures(facts, shown);
    words?.update();
    ranking?.update(facts);
    if (!withStrips) return;
    strips.update(view, shown, facts, model.get("stretch"), model.get("head"));
    patterns.update(shown, view, facts, model.get("head"));
  }

  function close() {
    words?.close();
    patterns.close();
  }

  return { node, patterns: patterns.node, update, close };
}
