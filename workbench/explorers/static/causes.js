/* global wbElement, wbFill, wbQuiet */

const WB_PAUSE_MS = 350; // The words are weighed when typing has stopped for this long.
const WB_LARGE_EFFECT = 3; // Log odds. Unless some effect is larger, this one gets the strongest colour.
const WB_LISTED_HEADS = 5;

function wbSigned(effect) {
  const size = Math.abs(effect).toFixed(1);
  return size === "0.0" ? size : `${effect < 0 ? "−" : "+"}${size}`;
}

/** What a row of effects does to the answer's probability. */
function wbChange({ label, probability, without }) {
  return `P(${label}) ${probability.toFixed(3)} → ${without.toFixed(3)}`;
}

/** A function that paints an effect by its sign, and by its size beside the others in `rows`. */
function wbEffectStyles(rows) {
  const largest = Math.max(WB_LARGE_EFFECT, ...rows.map(({ effect }) => Math.abs(effect)));
  return ({ effect }) => ({ "--wb-colour": effect < 0 ? "var(--wb-against)" : "var(--wb-for)", "--wb-strength": Math.abs(effect) / largest });
}

/** The text, with each word coloured by what leaving it out does. */
function wbWeighedText(rows, fields) {
  if (!rows.length) return wbQuiet("There are no words to leave out.");
  const styleOf = wbEffectStyles(rows);
  const word = (row) => wbElement("span.wb-word", { style: styleOf(row), title: `Without it, ${wbChange(row)}` }, wbElement("span", {}, row.word), wbElement("small", {}, wbSigned(row.effect)));
  const lines = (fields ?? [null]).map((name, field) => wbElement(".wb-weighed", {}, name && wbQuiet(`${name}:`), rows.filter((row) => row.field === field).map(word)));
  const strongest = rows.reduce((best, row) => (row.effect > best.effect ? row : best));
  const summary = strongest.effect > 0 ? `“${strongest.word}” counts most. Without it, ${wbChange(strongest)}.` : "No one word holds this answer up.";
  const legend = wbQuiet(` Under each word is how far the log odds of ${rows[0].label} fall without it.`);
  return [wbElement("b", {}, `Words that drive the answer ${rows[0].label}`), ...lines, wbElement(".wb-summary", {}, summary, legend)];
}

/** Which words drive one model's answer. It asks the kernel by itself for a short text. */
function wbWords(model, index, act) {
  const button = wbElement("button.wb-weigh", { onclick: askAndWait });
  const offer = wbElement(".wb-row", {}, button), result = wbElement("");
  const node = wbElement(".wb-word-effects", {}, offer, result);
  let timer = null;

  function askAndWait() {
    button.textContent = "Leaving out each word…";
    act("weigh_words", index);
  }

  function update() {
    const view = model.get("view"), shown = view.models?.[index], words = model.get("words")[index];
    const needsButton = Boolean(shown) && !words && !shown.words_are_quick;
    clearTimeout(timer);
    button.textContent = "Show which words drive the answer";
    offer.hidden = !needsButton;
    // The last text's words stay, faintly, until the next ones come, so that nothing below them jumps.
    result.classList.toggle("wb-faint", !words);
    if (words?.error) wbFill(result, wbQuiet(`The words cannot be left out one by one here. ${words.error}`));
    else if (words && shown) wbFill(result, wbWeighedText(words.rows, Array.isArray(view.string) ? model.get("setup").fields : null));
    else if (needsButton || !shown) wbFill(result);
    else timer = setTimeout(() => act("weigh_words", index), WB_PAUSE_MS);
  }

  return { node, update, close: () => clearTimeout(timer) };
}

/** The heads in order of what switching each off does to the answer. Pressing one does that. */
function wbRanking(model, index, act, set) {
  const button = wbElement("button.wb-rank", { onclick: () => act("rank_heads", index) }), status = wbQuiet("");
  const result = wbElement(""), node = wbElement(".wb-ranking", {}, wbElement(".wb-row", {}, button, status), result);
  let drawn = null, switches = [];

  function item(row, style) {
    const name = `${row.layer}.${row.head}`;
    const onclick = () => {
      set("layer", row.layer); // The head may be highlighted already, and its layer out of sight.
      set("head", [row.layer, row.head]);
      act("toggle", row.layer, row.head, index);
    };
    const control = wbElement("button.wb-ranked", { onclick });
    switches.push({ name, control });
    const bar = wbElement("span.wb-effect", { style }, wbSigned(row.effect));
    return wbElement("li", {}, control, bar, wbElement("span", {}, wbChange(row)));
  }

  function list({ rows, ablated, subject }) {
    if (!rows.length) return wbQuiet("Every head is off already.");
    const styleOf = wbEffectStyles(rows), items = rows.map((row) => item(row, styleOf(row)));
    const rest = items.slice(WB_LISTED_HEADS);
    const alreadyOff = ablated.length ? `, with ${ablated.map((head) => head.join(".")).join(", ")} off already` : "";
    return [
      wbElement("b", {}, `Heads that the answer ${rows[0].label} rests on`),
      wbElement(".wb-quiet.wb-summary", {}, `How far its log odds fall under ${subject.mode} ablation of each head${alreadyOff}. Press a head to switch it off.`),
      wbElement("ol", {}, items.slice(0, WB_LISTED_HEADS)),
      rest.length > 0 && wbElement("details", {}, wbElement("summary.wb-quiet", {}, `The other ${rest.length}`), wbElement("ol", {}, rest)),
    ];
  }

  function update(facts) {
    const ranking = model.get("rankings")[index], isRunning = ranking?.progress !== undefined;
    button.textContent = ranking?.rows ? "Rank the heads again" : "Rank the heads behind this answer";
    button.disabled = !model.get("view").models;
    status.textContent = isRunning ? `Switching off each head in turn: ${Math.round(100 * ranking.progress)}%` : "";
    if (ranking !== drawn && JSON.stringify(ranking) !== JSON.stringify(drawn)) {
      switches = [];
      wbFill(result, ranking?.rows ? list(ranking) : []);
    }
    drawn = ranking;
    const ablated = facts.ablated.map((head) => head.join("."));
    for (const { name, control } of switches) {
      control.ariaPressed = String(ablated.includes(name));
      control.textContent = `${name} ${ablated.includes(name) ? "off" : "on"}`;
    }
  }

  return { node, update };
}
