/* global wbChip, wbElement, wbFill, wbPanel, wbQuiet, wbSelect, wbShadeStyles */

const WB_STEPS = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };

/** The box to type in, and the controls that step through examples. */
function wbStringRow(model, set, act) {
  const { unit, words, examples } = model.get("setup");
  const input = wbElement(words ? "input.wb-string.wb-words" : "input.wb-string", {
    spellcheck: false, placeholder: `Type ${unit}s`, ariaLabel: "String", oninput: () => set("string", input.value),
  });
  const kind = wbSelect("Examples", [["ood", "OOD"], ["id", "ID"], ["misjudged", "misjudged"]], (value) => act("step", value, 1));
  const step = (by) => act("step", kind.select.value, by), place = wbElement("span.wb-quiet.wb-example");
  const button = (text, title, by) => wbElement("button", { title, ariaLabel: title, onclick: () => step(by) }, text);
  const controls = examples && [kind.label, button("◀", "Previous example", -1), button("▶", "Next example", 1), place];

  /** Arrows step, except where they already mean something: left and right in the box do. */
  function onkeydown(event) {
    const taken = event.target === input ? /Left|Right/.test(event.key) : event.target.matches("input, select");
    if (!examples || taken || !WB_STEPS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    step(WB_STEPS[event.key]);
  }

  function showString() {
    if (input.value !== model.get("string")) input.value = model.get("string");
  }

  model.on("change:string", showString);
  showString();
  const update = () => (place.textContent = model.get("example"));
  return { node: wbElement(".wb-row", {}, input, controls), onkeydown, update };
}

function wbHelp({ unit, symbols, more, examples, types }) {
  const lines = [
    `A strip is one head's attention from EOS, where the answer is read, to each ${unit}. Spread is its highest weight minus its lowest, over the highest.`,
    "Press a head's switch to ablate it. Uniform makes it attend evenly, mean gives it its average pattern over the OOD strings, and zero removes its output.",
    examples && "ID strings are like the training data. On OOD strings the rules disagree. The arrow keys step through them: up and down in the box, or any arrow on a button.",
    types && `A coloured tag is a type that the head has on most ID or OOD strings. “Here” lists the types whose ${unit}s it puts first in this string.`,
    `The ${unit}s: ${symbols.join(" ")}${more ? ` and ${more.toLocaleString("en")} more` : ""}`,
  ];
  const paragraphs = lines.filter(Boolean).map((line) => wbElement("p", {}, line));
  return wbElement("details.wb-help", {}, wbElement("summary", {}, `How to read this, and which ${unit}s to type`), paragraphs);
}

/** The attention explorer. `model` is a widget's, or the exported page's stand-in for one. */
function wbExplorer(model) {
  const setup = model.get("setup");
  const act = (action, ...values) => model.send({ action, arguments: values });
  const set = (name, value) => (model.set(name, value), model.save_changes());
  const string = wbStringRow(model, set, act), panels = [0, 1].map((index) => wbPanel(model, index, act));
  const mode = wbSelect("Ablation", setup.modes.map((name) => [name, name]), (value) => set("mode", value));
  const shading = wbSelect("Shading", [["true", "lowest to highest"], ["false", "from zero"]], (value) => set("stretch", value === "true"));
  const compare = wbElement("button", { onclick: () => act("show", model.get("facts")[1] ? null : second(), 1) });
  const rules = wbElement(".wb-row.wb-rules"), message = wbElement(".wb-message", { role: "alert" });
  let pending = null;

  /** The model whose OOD accuracy is furthest from the first one's. */
  function second() {
    const gap = (run) => Math.abs(run.ood_accuracy - model.get("facts")[0].ood_accuracy) || 0;
    const sound = model.get("catalogue").filter((run) => run.rule !== "unconverged");
    return (sound.length ? sound : model.get("catalogue")).reduce((a, b) => (gap(b) > gap(a) ? b : a)).run_id;
  }

  function update(withStrips) {
    const { rules: answers = [], note } = model.get("view");
    const chips = answers.filter(({ says }) => says !== null).map((rule) => wbChip(`${rule.label} says ${rule.says ? "True" : "False"}`, rule.colour));
    wbFill(rules, chips, note ? wbQuiet(note) : null);
    message.textContent = model.get("message");
    message.hidden = !message.textContent;
    rules.hidden = !message.hidden;
    mode.select.value = model.get("mode");
    shading.select.value = model.get("stretch");
    compare.textContent = model.get("facts")[1] ? "Close second model" : "Compare two models";
    string.update();
    panels.forEach((panel) => panel.update(withStrips));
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
    wbElement(".wb-row", {}, mode.label, shading.label, compare),
    wbHelp(setup),
    wbElement(".wb-panels", {}, panels.map((panel) => panel.node)),
  );
  for (const name of ["view", "facts", "stretch"]) model.on(`change:${name}`, () => changed(true));
  for (const name of ["accuracies", "message", "example", "mode"]) model.on(`change:${name}`, () => changed(false));
  update(true);
  return { node, close: () => panels.forEach((panel) => panel.close()) };
}
