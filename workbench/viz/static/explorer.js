/* global wbChip, wbElement, wbPatterns, wbSelect, wbSetOptions, wbStrips */

const WB_FILTERS = { Layers: "n_layers", Heads: "n_heads", Decay: "weight_decay", Rule: "rule", "Head type": "types" };

/** Filters, and the list of the runs that pass them. */
function wbPicker(catalogue, choose) {
  let current = null;
  const valuesOf = (run, key) => [run[key]].flat().map(String);
  const filters = Object.entries(WB_FILTERS).map(([name, key]) => {
    const values = [...new Set(catalogue.flatMap((run) => valuesOf(run, key)))];
    values.sort((a, b) => a - b || a.localeCompare(b));
    return { key, ...wbSelect(name, [["", "any"], ...values.map((value) => [value, value])], narrow) };
  });
  const runs = wbSelect("Model", [], choose), count = wbElement("span.wb-quiet");
  const passes = (run) => filters.every(({ key, select }) => !select.value || valuesOf(run, key).includes(select.value));

  function list() {
    const found = catalogue.filter(passes);
    const describe = (run) => [run.run_id, `${run.run_id}  (OOD ${run.ood_accuracy.toFixed(2)})`];
    wbSetOptions(runs.select, (found.length ? found : [current]).map(describe));
    runs.select.value = current.run_id;
    count.textContent = found.length ? `${found.length} to choose from` : "no model passes these filters";
    return found;
  }

  function narrow() {
    const found = list();
    if (found.length && !found.includes(current)) choose(found[0].run_id);
  }

  function update(run) {
    if (run === current) return;
    current = run;
    if (!passes(run)) filters.forEach(({ select }) => (select.value = ""));
    list();
  }

  const rows = [filters.map(({ label }) => label), [runs.label, count]];
  return { node: wbElement("", {}, rows.map((row) => wbElement(".wb-row", {}, row))), update };
}

/** A number, and where ablation has moved it. */
function wbFigure(name, intact, now, ablated) {
  const value = now === undefined ? "…" : now.toFixed(3);
  const before = ablated && wbElement("span.wb-quiet", {}, `${intact.toFixed(3)} → `);
  return wbElement(".wb-figure", {}, wbElement(".wb-quiet", {}, name), before, wbElement("b", {}, value));
}

function wbPanel(model, index, act) {
  const catalogue = model.get("catalogue");
  const picker = wbPicker(catalogue, (runId) => act("show", runId, index));
  const figures = wbElement(".wb-row.wb-figures"), strips = wbElement(""), patterns = wbPatterns();
  const node = wbElement(".wb-panel", {}, picker.node, figures, strips, patterns.node);

  function update(withStrips) {
    const panel = model.get("panels")[index], view = model.get("view");
    const shown = panel && view.models?.[index];
    node.hidden = !panel;
    if (panel) {
      const run = catalogue.find(({ run_id }) => run_id === panel.run_id);
      const now = model.get("accuracies")[index], ablated = panel.ablated.length > 0;
      picker.update(run);
      figures.replaceChildren(
        shown ? wbFigure("P(True)", shown.intact_probability, shown.probability, ablated) : "",
        wbFigure("ID accuracy", run.id_accuracy, now?.id, ablated),
        wbFigure("OOD accuracy", run.ood_accuracy, now?.ood, ablated),
        wbElement(".wb-figure", {}, wbElement(".wb-quiet", {}, "Rule, intact"), wbChip(run.rule, run.colour)),
      );
    }
    if (!withStrips) return;
    const toggle = (layer, head) => act("toggle", layer, head, index);
    strips.replaceChildren(shown ? wbStrips(view, shown, panel.ablated, model.get("stretch"), toggle) : "");
    patterns.update(shown ? { ...shown, tokens: ["BOS", ...view.string, "EOS"] } : null);
  }

  return { node, update, close: patterns.close };
}

function wbRender({ model, el }) {
  const act = (action, ...values) => model.send({ action, arguments: values });
  const set = (name, value) => (model.set(name, value), model.save_changes());
  const input = wbElement("input.wb-string", { spellcheck: false, placeholder: "Type brackets", ariaLabel: "String", oninput: () => set("string", input.value) });
  const kind = wbSelect("Examples", [["ood", "OOD"], ["id", "ID"], ["misjudged", "misjudged"]], (value) => act("step", value, 1));
  const step = (text, title, by) => wbElement("button", { title, onclick: () => act("step", kind.select.value, by) }, text);
  const mode = wbSelect("Ablation", ["uniform", "mean", "zero"].map((name) => [name, name]), (value) => set("mode", value));
  const shading = wbSelect("Shading", [["true", "lowest to highest"], ["false", "from zero"]], (value) => set("stretch", value === "true"));
  const compare = wbElement("button", { onclick: () => act("show", model.get("panels")[1] ? null : model.get("panels")[0].run_id, 1) });
  const example = wbElement("span.wb-quiet"), rules = wbElement(".wb-row.wb-rules"), message = wbElement(".wb-message", { role: "alert" });
  const panels = [0, 1].map((index) => wbPanel(model, index, act));
  const help = "Strips show attention from EOS. Click a head to ablate it.";

  function update(withStrips) {
    const answers = model.get("view").rules ?? [];
    const answer = (rule) => wbChip(`${rule.name.toUpperCase()} says ${rule.says ? "True" : "False"}`, rule.colour);
    rules.replaceChildren(...answers.map(answer));
    message.textContent = model.get("message");
    message.hidden = !message.textContent;
    example.textContent = model.get("example");
    mode.select.value = model.get("mode");
    shading.select.value = model.get("stretch");
    compare.textContent = model.get("panels")[1] ? "Close second model" : "Compare two models";
    panels.forEach((panel) => panel.update(withStrips));
  }

  function showString() {
    if (input.value !== model.get("string")) input.value = model.get("string");
  }

  el.append(
    wbElement(
      ".wb-explorer",
      {},
      wbElement(".wb-row", {}, input, kind.label, step("◀", "Previous example", -1), step("▶", "Next example", 1), example),
      wbElement(".wb-row", {}, mode.label, shading.label, compare, wbElement("span.wb-quiet", {}, help)),
      rules,
      message,
      wbElement(".wb-panels", {}, panels.map(({ node }) => node)),
    ),
  );
  model.on("change:string", showString);
  for (const name of ["view", "panels", "stretch"]) model.on(`change:${name}`, () => update(true));
  for (const name of ["accuracies", "message", "example", "mode"]) model.on(`change:${name}`, () => update(false));
  showString();
  update(true);
  return () => panels.forEach((panel) => panel.close());
}

export default { render: wbRender };
