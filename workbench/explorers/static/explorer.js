/* global wbChip, wbElement, wbFill, wbPanel, wbQuiet, wbSelect, wbShadeStyles */

const WB_STEPS = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };

/** The box to type in, and the controls that step through examples. */
function wbStringRow(model, set, act) {
  const { unit, words, symbols, splits, typing } = model.get("setup"), examples = splits.length > 0;
  const input = wbElement(`${symbols.length ? "input" : "textarea"}.wb-string${words ? ".wb-words" : ""}`, {
    spellcheck: false, readOnly: !typing, placeholder: `Type ${unit}s`, ariaLabel: "String", oninput: () => set("string", input.value),
  });
  const kinds = [...splits.map((split) => [split, split.toUpperCase()]).reverse(), ["misjudged", "misjudged"]];
  const kind = wbSelect("Examples", kinds, (value) => act("step", value, 1));
  const step = (by) => act("step", kind.select.value, by), place = wbElement("span.wb-quiet.wb-example");
  const button = (text, title, by) => wbElement("button", { title, ariaLabel: title, onclick: () => step(by) }, text);
  const controls = examples && [kind.label, button("◀", "Previous example", -1), button("▶", "Next example", 1), place];
  const history = [];
  let at = -1;

  /** Arrows step, except where they already mean something: left and right in the box do. */
  function onkeydown(event) {
    if ((event.ctrlKey || event.metaKey) && /^[zy]$/i.test(event.key)) return travel(event);
    const taken = event.target === input ? /Left|Right/.test(event.key) : event.target.matches("input, select");
    if (!examples || taken || !WB_STEPS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    step(WB_STEPS[event.key]);
  }

  /** Undo and redo are ours: the browser's own history runs on into the notebook's cells. */
  function travel(event) {
    event.preventDefault();
    at = Math.max(0, Math.min(at + (event.shiftKey || /y/i.test(event.key) ? 1 : -1), history.length - 1));
    set("string", history[at]);
  }

  function showString() {
    const string = model.get("string");
    if (input.value !== string) input.value = string;
    if (history[at] !== string) history.splice(++at, Infinity, string);
  }

  model.on("change:string", showString);
  showString();
  const update = () => (place.textContent = model.get("example"));
  return { node: wbElement(".wb-row", {}, input, controls), onkeydown, update };
}

function wbHelp({ unit, symbols, more, splits, types, modes }) {
  const mean = modes.includes("mean") ? ` mean gives it its average pattern over the ${splits.at(-1).toUpperCase()} strings of the same length,` : "";
  const lines = [
    `A strip is one head's attention from EOS, where the answer is read, to each ${unit}. Spread is its highest weight minus its lowest, over the highest.`,
    modes.length && `Press a head's switch to ablate it. Uniform makes it attend evenly,${mean} and zero removes its output.`,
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
  const shading = wbSelect("Shading", [["true", "lowest to highest"], ["false", "from zero"]], (value) => set("stretch", value === "true"));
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
    ".wb-explorer",
    { onkeydown: string.onkeydown },
    wbShadeStyles(),
    string.node,
    wbElement(".wb-answers", {}, rules, message),
    wbElement(".wb-row", {}, setup.modes.length > 0 && mode.label, shading.label, compare),
    wbHelp(setup),
    tops,
    patterns,
  );
  for (const name of ["view", "facts", "stretch"]) model.on(`change:${name}`, () => changed(true));
  for (const name of ["accuracies", "message", "example", "mode"]) model.on(`change:${name}`, () => changed(false));
  update(true);
  return { node, close: () => panels.forEach((panel) => panel.close()) };
}
