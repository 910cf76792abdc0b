/* global wbChip, wbElement, wbFill, wbPanel, wbQuiet, wbSelect, wbShadeKey, wbShadeStyles, wbStringRow */

function wbHelp({ unit, text, frame, readout, symbols, more, splits, types, modes, has_kernel: hasKernel }) {
  const mean = modes.includes("mean") ? " mean gives it its average pattern over the ID strings," : "";
  const frameNames = [...new Set([...frame.opening, ...frame.closing])].join(" and ");
  const lines = [
    `A strip is one head's attention from ${readout}, where the answer is read, to each ${unit}. Head 1.0 is the first head of the second layer. A head can also matter through what the other tokens attend to, which its full pattern shows.`,
    text && `A piece is a word or a part of one, and the number on it is its percentage of the head's attention.${frameNames && ` The tokenizer adds ${frameNames}. Many heads rest on those when they have nothing to read.`}`,
    `Shading from lowest to highest shows the order of a head's weights, however close they are. Spread is its highest weight minus its lowest, over the highest, and a strip with little spread is paler.`,
    modes.length && `Press a head's switch to ablate it. Uniform makes it attend evenly,${mean} and zero removes its output.`,
    hasKernel && `An effect is how far the log odds of the answer fall without ${text ? "a word or " : ""}a head. Orange supports the answer, and blue opposes it. A fall of 2.2 takes a probability of 0.9 to 0.5.`,
    splits.length && `ID strings are like the training data${splits.length > 1 ? ", and OOD strings are not" : ""}. The arrow keys step through them: up and down in the box, or any arrow on a button.`,
    types.length && `A coloured tag is a type that the head has on most test strings. “Here” lists the types whose ${unit}s it puts first in this string${types.some(({ share }) => share) ? ", or their share of its attention" : ""}.`,
    symbols.length && `The ${unit}s: ${symbols.join(" ")}${more ? ` and ${more.toLocaleString("en")} more` : ""}`,
  ];
  const paragraphs = lines.filter(Boolean).map((line) => wbElement("p", {}, line));
  return wbElement("details.wb-help", {}, wbElement("summary", {}, `How to read this${symbols.length ? `, and which ${unit}s to type` : ""}`), paragraphs);
}

/** The attention explorer. `model` is a widget's, or the exported page's stand-in for one. */
function wbExplorer(model) {
  const setup = model.get("setup");
  const act = (action, ...values) => model.send({ action, arguments: values });
  const set = (name, value) => (model.set(name, value), model.save_changes());
  const string = wbStringRow(model, set, act), panels = [];
  const tops = wbElement(".wb-panels"), patterns = wbElement(".wb-panels");
  const mode = wbSelect("Ablation", setup.modes.map((name) => [name, name]), (value) => set("mode", value));
  const shading = wbSelect("Shading", [["true", "lowest to highest"], ["false", setup.text ? "true weight" : "from zero"]], (value) => set("stretch", value === "true"));
  const shadeKey = wbShadeKey();
  const compare = wbElement("button.wb-compare", { onclick: toggleLast, hidden: model.get("catalogue").length < 2 });
  const rules = wbElement(".wb-row.wb-rules"), message = wbElement(".wb-message", { role: "alert" });
  let pending = null, opening = false;

  /** Close the last model; or open the one whose accuracy is furthest from the first one's. */
  function toggleLast() {
    const [first, ...rest] = model.get("facts"), key = `${setup.splits.at(-1)}_accuracy`;
    if (rest.length) return act("show", null, rest.length);
    const gap = (run) => Math.abs(run[key] - first[key]) || 0, others = model.get("catalogue").filter((run) => run.run_id !== first.run_id);
    const sound = others.filter((run) => run.learned);
    opening = true;
    act("show", (sound.length ? sound : others).reduce((a, b) => (gap(b) > gap(a) ? b : a)).run_id, 1);
  }

  function update(withStrips) {
    const { rules: answers = [], note, label } = model.get("view"), count = model.get("facts").length;
    const chips = answers.filter(({ says }) => says !== null).map((rule) => wbChip(`${rule.label} says ${setup.classes[Number(rule.says)]}`, rule.colour));
    wbFill(rules, label && !chips.length ? wbChip(`Labelled ${label}`, "#999999") : null, chips, note ? wbQuiet(note) : null);
    message.textContent = model.get("message");
    message.hidden = !message.textContent;
    rules.hidden = !message.hidden;
    mode.select.value = model.get("mode");
    shading.select.value = model.get("stretch");
    shadeKey.hidden = !setup.text || model.get("stretch");
    compare.textContent = count > 1 ? `Close ${count > 2 ? "last" : "second"} model` : "Compare two models";
    node.classList.toggle("wb-several", count > 1);
    while (panels.length < count) {
      panels.push(wbPanel(model, panels.length, act, set));
      tops.append(panels.at(-1).node);
      patterns.append(panels.at(-1).patterns);
    }
    string.update();
    panels.forEach((panel) => panel.update(withStrips));
    if (opening && count > 1) (opening = false), panels[1].node.scrollIntoView({ block: "nearest" });
  }

  /** One message changes several values, and they are drawn once. */
  function changed(withStrips) {
    if (pending === null) queueMicrotask(() => { const strips = pending; pending = null; update(strips); });
    pending ||= withStrips;
  }

  const node = wbElement(
    setup.text ? ".wb-explorer.wb-text" : ".wb-explorer",
    { onkeydown: string.onkeydown },
    wbShadeStyles(),
    string.node,
    wbElement(".wb-answers", {}, rules, message),
    wbElement(".wb-row", {}, setup.modes.length > 0 && mode.label, shading.label, shadeKey, compare),
    wbHelp(setup),
    tops,
    patterns,
  );
  for (const name of ["view", "facts", "stretch", "head"]) model.on(`change:${name}`, () => changed(true));
  for (const name of ["accuracies", "message", "example", "mode", "words", "rankings"]) model.on(`change:${name}`, () => changed(false));
  update(true);
  return { node, close: () => panels.forEach((panel) => panel.close()) };
}
