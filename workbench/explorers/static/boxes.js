/* global wbElement, wbKey, wbQuiet, wbSelect */

const WB_STEPS = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };

/** The box to type in, or for a pair of texts a labelled box for each. */
function wbBoxes(setup, change) {
  const inputs = [box(), box()];
  const names = setup.fields.map((name) => wbQuiet(name));
  const fields = inputs.map((input, n) => wbElement("label.wb-field", {}, names[n], input));
  const pairButton = wbElement("button.wb-pair", { onclick: togglePair });
  let isPair = false;

  function box() {
    const selector = `${setup.text ? "textarea" : "input"}.wb-string${setup.words ? ".wb-words" : ""}`;
    const oninput = () => change(isPair ? inputs.map(({ value }) => value) : inputs[0].value);
    return wbElement(selector, { spellcheck: false, readOnly: !setup.typing, placeholder: setup.text ? "Type a text" : `Type ${setup.unit}s`, oninput });
  }

  function togglePair() {
    change(isPair ? inputs[0].value : [inputs[0].value, ""]);
    if (isPair) inputs[1].focus();
  }

  function show(example) {
    isPair = Array.isArray(example);
    [example].flat().forEach((text, n) => {
      if (inputs[n].value !== text) inputs[n].value = text;
      inputs[n].ariaLabel = isPair ? setup.fields[n] : "String";
    });
    names[0].hidden = !isPair;
    if (!isPair) fields[1].remove();
    else if (!fields[1].parentNode) fields[0].after(fields[1]);
    pairButton.textContent = isPair ? "Remove the second text" : "Add a second text";
    pairButton.hidden = isPair ? setup.always_pairs || !setup.typing : !setup.offers_pair;
  }

  const node = wbElement(setup.words ? ".wb-boxes.wb-words" : ".wb-boxes", {}, fields[0]);
  return { node, pairButton, show, includes: (element) => inputs.includes(element) };
}

/** Why a box takes no typing, and where to type. */
function wbClosedNotice() {
  const call = wbElement("code", {}, "wb.AttentionExplorer(pop)");
  return wbElement(".wb-quiet.wb-closed", {}, "This page shows only its stored examples. To type your own, run ", call, " in a notebook.");
}

/** The boxes, and the controls that step through examples. */
function wbStringRow(model, set, act) {
  const setup = model.get("setup"), hasExamples = setup.splits.length > 0;
  const boxes = wbBoxes(setup, (example) => set("string", example));
  const kinds = [...setup.splits.map((split) => [split, split.toUpperCase()]).reverse(), ["misjudged", "misjudged"]];
  const kind = wbSelect("Examples", kinds, (value) => act("step", value, 1));
  const step = (by) => act("step", kind.select.value, by);
  const place = wbElement("span.wb-quiet.wb-example");
  const button = (text, title, by) => wbElement("button", { title, ariaLabel: title, onclick: () => step(by) }, text);
  const controls = hasExamples && [kind.label, button("◀", "Previous example", -1), button("▶", "Next example", 1), place];
  const history = [];
  let historyPlace = -1;

  /** Arrows step, except where they already mean something: left and right in a box do. */
  function onkeydown(event) {
    if ((event.ctrlKey || event.metaKey) && /^[zy]$/i.test(event.key)) return undoOrRedo(event);
    const isTaken = boxes.includes(event.target) ? /Left|Right/.test(event.key) : event.target.matches("input, select");
    if (!hasExamples || isTaken || !WB_STEPS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    step(WB_STEPS[event.key]);
  }

  /** Undo and redo are ours: the browser's own history runs on into the notebook's cells. */
  function undoOrRedo(event) {
    event.preventDefault();
    const by = event.shiftKey || /y/i.test(event.key) ? 1 : -1;
    historyPlace = Math.max(0, Math.min(historyPlace + by, history.length - 1));
    set("string", history[historyPlace]);
  }

  function showString() {
    const example = model.get("string");
    boxes.show(example);
    if (wbKey(history[historyPlace]) !== wbKey(example)) history.splice(++historyPlace, Infinity, example);
  }

  model.on("change:string", showString);
  showString();
  const update = () => (place.textContent = model.get("example"));
  const node = wbElement(".wb-row", {}, boxes.node, boxes.pairButton, controls, !setup.typing && wbClosedNotice());
  return { node, onkeydown, update };
}
