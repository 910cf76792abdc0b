/* global wbChip, wbElement, wbFill, wbLayers, wbQuiet, wbRange */

const WB_FLAT = 0.001; // A head with less spread is called flat: the order of its weights means little.
const WB_SHADES = 64;
const WB_PALEST = 0.2; // The opacity of a flat strip, and of one whose head is off.
const WB_NUMBERED = 0.095; // A smaller weight gets no number, so that the large ones stand out.
const WB_NOTABLE_FRAME = 0.5; // A strip of symbols leaves out BOS and EOS, so it says when they get this much.
const WB_MOST_STRIPS = 24; // A model with more heads shows one layer at a time.
// Pixels, as in explorer.css. In a box wider than `from`, the notes stand beside the strips.
const WB_LETTER = 7.3, WB_SWITCHES = 76, WB_NARROWEST_PIECE = 16;
const WB_SYMBOL_NOTES = { from: 920, width: 408 }, WB_TEXT_NOTES = { from: 480, width: 138 };

function wbSum(values) {
  return values.reduce((a, b) => a + b, 0);
}

/**
 * Every token's name, and whether it is of the frame: what the tokenizer adds around the text and
 * inside a pair. `drawn` are the positions that get a column. Only text has columns for its frame.
 */
function wbTokens({ frame: { opening, closing }, text }, { symbols, separators }) {
  const names = [...opening, ...symbols, ...closing], start = opening.length, all = wbRange(names.length);
  const isFrame = all.map((at) => at < start || at >= start + symbols.length || separators.includes(at - start));
  const own = all.filter((at) => !isFrame[at]);
  return { names, isFrame, start, own, drawn: text ? all : own };
}

/** The width that the strips have, in a box of this width. */
function wbRoom({ text }, width) {
  const notes = text ? WB_TEXT_NOTES : WB_SYMBOL_NOTES;
  return width - WB_SWITCHES - (width > notes.from ? notes.width : 0);
}

/** Give each token a column. Words that do not fit side by side stand upright. */
function wbSetColumns(grid, names, { words, text }, room) {
  const narrowest = text ? WB_NARROWEST_PIECE : 0;
  const sizes = names.map((name) => Math.max(narrowest, name.length * WB_LETTER + 3));
  const upright = words && wbSum(sizes) + sizes.length > room;
  const column = (size) => (upright ? "minmax(12px, 36px)" : words ? `minmax(${size}px, ${size + 19}px)` : "minmax(5px, 26px)");
  grid.classList.toggle("wb-upright", upright);
  const columns = words ? sizes.map(column).join(" ") : `repeat(${sizes.length}, ${column()})`;
  for (const row of grid.querySelectorAll(":scope > .wb-cells")) row.style.gridTemplateColumns = sizes.length ? columns : "0";
}

function wbProfileBars({ name, values }) {
  const top = Math.max(0, ...values), span = top - Math.min(0, ...values) || 1;
  return values.map((value) => {
    const place = { top: `${(100 * (top - Math.max(value, 0))) / span}%`, height: `${(100 * Math.abs(value)) / span}%` };
    return wbElement(".wb-bar", { title: `${name} ${value}` }, wbElement(value < 0 ? ".wb-negative" : "", { style: place }));
  });
}

/** How uneven a head is on the symbols: highest minus lowest weight, as a share of the highest. */
function wbSpread(weights) {
  return weights.length ? 1 - Math.min(...weights) / (Math.max(...weights) || 1) : 0;
}

/** A class for each shade. A thousand cells with styles of their own would slow typing. */
function wbShadeStyles() {
  function rule(n) {
    const darkness = n / (WB_SHADES - 1), ink = darkness > 0.6 ? "paper" : "ink";
    return `.wb-shade-${n} { background-color: rgb(var(--wb-attention) / ${0.07 + 0.93 * darkness}); color: var(--wb-${ink}); }`;
  }
  return wbElement("style", {}, wbRange(WB_SHADES).map(rule).join("\n"));
}

function wbShadeClass(darkness) {
  return `wb-shade-${Math.round((WB_SHADES - 1) * darkness)}`;
}

/** One scale for every head. It grows as the square root, so that a weight of a tenth can be seen. */
function wbTrueDarkness(weight) {
  return Math.sqrt(Math.min(weight, 1));
}

function wbShadeKey() {
  const swatch = (percent) => wbElement(`span.${wbShadeClass(wbTrueDarkness(percent / 100))}`, {}, `${percent}%`);
  return wbElement("span.wb-shade-key", {}, [0, 1, 10, 50, 100].map(swatch));
}

/** Types depend on the order of the weights alone, which `stretch` makes visible in a flat head. */
function wbShade(strip, weights, { names, isFrame, start, own, drawn }, stretch, isText) {
  const ownWeights = own.map((at) => weights[at]);
  const high = Math.max(...ownWeights), low = stretch ? Math.min(...ownWeights) : 0;
  while (strip.childElementCount > drawn.length) strip.lastChild.remove();
  while (strip.childElementCount < drawn.length) strip.append(document.createElement("div"));
  const cells = [...strip.children];
  drawn.forEach((at, column) => {
    const cell = cells[column], weight = weights[at];
    if (isText && !stretch) cell.className = wbShadeClass(wbTrueDarkness(weight));
    else if (isFrame[at]) cell.className = "";
    else cell.className = wbShadeClass(high > low ? (weight - low) / (high - low) : 0.3);
    if (isText) cell.textContent = weight < WB_NUMBERED ? "" : Math.round(100 * weight);
  });
  strip.onmouseover = ({ target }) => {
    const at = drawn[cells.indexOf(target)];
    if (at !== undefined) target.title = `${names[at]}${isFrame[at] ? "" : ` at ${at - start + 1}`}: ${weights[at].toPrecision(4)}`;
  };
}

/** Stretching gives every strip the same range of shades, so one with less spread is made paler. */
function wbStretchedOpacity(spread) {
  const shareOfDecades = Math.log(Math.max(spread, WB_FLAT) / WB_FLAT) / Math.log(1 / WB_FLAT);
  return WB_PALEST + (1 - WB_PALEST) * shareOfDecades;
}

/** The types whose symbols all get more weight than any other, and the shares of those that are scored so. */
function wbFavoured(weights, { start, own }, types, marks = []) {
  return types.flatMap(({ label, share, either_way }, n) => {
    if (!marks[n]) return [];
    const [inside, outside] = ["1", "0"].map((flag) => own.filter((at) => marks[n][at - start] === flag).map((at) => weights[at]));
    if (share) return `${label} ${Math.round(100 * wbSum(inside))}%`;
    return Math.min(...inside) > Math.max(...outside) || (either_way && Math.min(...outside) > Math.max(...inside)) ? label : [];
  });
}

/** Such as "97% on [CLS] [SEP]". */
function wbFrameNote(weights, { names, isFrame }, isText) {
  const frameNames = new Set(names.filter((_, at) => isFrame[at]).map((name) => name.trim()));
  const share = wbSum(weights.filter((_, at) => isFrame[at]));
  const isWorthSaying = frameNames.size > 0 && (isText || share >= WB_NOTABLE_FRAME);
  return isWorthSaying ? `${Math.round(100 * share)}% on ${[...frameNames].join(" ")}` : "";
}

/** A head's types, merged over the two splits. */
function wbTypeChips(types) {
  return [...new Set(types.map((type) => type.name))].map((name) => {
    const found = types.filter((type) => type.name === name);
    const splits = found.map((type) => type.split.toUpperCase());
    const scores = found.map((type, n) => `${splits[n]} score ${type.score.toFixed(2)}`).join(", ");
    return wbChip(`${found[0].label} ${splits.join("+")}`, found[0].colour, scores);
  });
}

/** One head's switch, strip and notes. They outlive a redraw, so the switch keeps the focus. */
function wbHeadRow(name, toggle, setup) {
  const button = wbElement("button.wb-head", { onclick: toggle, disabled: !setup.modes.length }), strip = wbElement(".wb-cells");
  const spreadWord = wbElement("span.wb-spread-word"), spreadValue = wbElement("span");
  const spread = wbElement("span.wb-spread", { title: "Highest minus lowest weight, over the highest" }, spreadWord, spreadValue);
  const frame = wbElement("span.wb-frame-share"), here = wbElement("b"), chips = wbElement(".wb-types");
  const notes = wbElement(".wb-notes", {}, wbElement(".wb-here", {}, spread, frame, here), chips);
  let drawnTypes = "";

  function update({ weights, tokens, marks, types, isOff, isHighlighted, stretch }) {
    if (button.ariaPressed !== String(isOff)) {
      Object.assign(button, { title: `${isOff ? "Restore" : "Ablate"} head ${name}`, ariaPressed: String(isOff) });
      button.textContent = button.disabled ? name : `${name} ${isOff ? "off" : "on"}`;
    }
    button.classList.toggle("wb-highlighted", isHighlighted);
    const unevenness = wbSpread(tokens.own.map((at) => weights[at])), isFlat = unevenness < WB_FLAT;
    wbShade(strip, weights, tokens, stretch, setup.text);
    strip.style.opacity = isOff ? WB_PALEST : stretch ? wbStretchedOpacity(unevenness) : 1;

    spread.hidden = setup.text && !stretch;
    spreadWord.textContent = isFlat ? "" : "spread ";
    spreadValue.textContent = isFlat ? "flat" : `${(100 * unevenness).toFixed(unevenness < 0.1 ? 1 : 0)}%`;
    frame.textContent = wbFrameNote(weights, tokens, setup.text);
    const favoured = isOff ? [] : wbFavoured(weights, tokens, setup.types, marks);
    here.title = here.textContent = favoured.length ? `here: ${favoured.join(", ")}` : "";
    if (drawnTypes !== JSON.stringify(types)) wbFill(chips, wbTypeChips(types));
    drawnTypes = JSON.stringify(types);
  }

  return { nodes: [button, strip, notes], update };
}

/** The tokens, the task's profile of them, and each head's strip in the same columns. */
function wbStrips(setup, toggle, look) {
  const layers = wbLayers(look), elsewhere = wbQuiet(""), chooser = wbElement(".wb-row", {}, layers.label, elsewhere);
  const heading = setup.text && wbElement("b", {}, `Attention from ${setup.readout}, where the model answers`);
  const node = wbElement(".wb-strips-holder"), grid = wbElement(setup.words ? ".wb-strips.wb-words" : ".wb-strips");
  const bars = wbElement(".wb-cells.wb-profile"), keys = wbElement(".wb-cells.wb-keys");
  const legend = setup.profile && wbChip(`${setup.profile.negative}: ${setup.profile.name} below 0`, "var(--wb-alert)");
  const more = wbQuiet("");
  let rows = [], layout = "", columnNames = [], nSymbols = 0, width = Infinity;

  function fit() {
    wbSetColumns(grid, columnNames, setup, wbRoom(setup, width));
    const isCut = columnNames.length * (setup.words ? 13 : 6) > width - WB_SWITCHES;
    more.textContent = isCut ? `Scroll sideways for all ${nSymbols} ${setup.unit}s.` : "";
  }

  new ResizeObserver(([{ contentRect }]) => requestAnimationFrame(() => ((width = contentRect.width), fit()))).observe(node);

  function lay(heads) {
    const names = heads.map(({ layer, head }) => `${layer}.${head}`);
    if (layout === names.join()) return;
    layout = names.join();
    rows = heads.map(({ layer, head }, n) => wbHeadRow(names[n], () => toggle(layer, head), setup));
    wbFill(
      grid,
      setup.profile && [wbQuiet(setup.profile.name), bars, wbElement(".wb-wide")],
      [wbQuiet("key"), keys, wbElement(".wb-notes.wb-wide", {}, legend), wbElement(".wb-spread-title", {}, "spread")],
      rows.flatMap((row) => row.nodes),
    );
  }

  function drawKeys({ names, isFrame, start, drawn }, profile) {
    const profileAt = (at) => profile?.[at - start] ?? 0;
    wbFill(bars, profile ? wbProfileBars({ ...setup.profile, values: drawn.map(profileAt) }) : wbQuiet("not known for this string"));
    const selector = (at) => (isFrame[at] ? ".wb-frame-token" : profileAt(at) < 0 ? ".wb-symbol.wb-negative" : ".wb-symbol");
    wbFill(keys, drawn.map((at) => wbElement(selector(at), {}, names[at])));
  }

  function update(view, shown, facts, stretch, highlighted) {
    // Bad input clears the drawing but keeps its room, so that nothing below it moves.
    node.style.minHeight = shown ? "" : `${node.offsetHeight}px`;
    if (!shown) return grid.remove();
    if (!grid.parentNode) node.append(grid);
    const tokens = wbTokens(setup, view), ablated = facts.ablated.map((head) => head.join("."));
    chooser.hidden = shown.heads.length <= WB_MOST_STRIPS;
    layers.update(facts.layers, shown.layer);
    elsewhere.textContent = `${facts.heads} of ${shown.heads.length} heads.${ablated.length ? ` Off: ${ablated.join(", ")}` : ""}`;
    const heads = shown.heads.filter(({ layer }) => chooser.hidden || layer === shown.layer);
    lay(heads);
    grid.classList.toggle("wb-with-spread", stretch || !setup.text);
    columnNames = tokens.drawn.map((at) => tokens.names[at]);
    nSymbols = tokens.own.length;
    fit();
    drawKeys(tokens, view.profile);
    heads.forEach(({ layer, head, weights }, n) => {
      const name = `${layer}.${head}`, types = facts.types[name] ?? [];
      rows[n].update({ weights, tokens, marks: view.marks, types, isOff: ablated.includes(name), isHighlighted: name === highlighted?.join("."), stretch });
    });
  }

  return { node: wbElement("", {}, heading, chooser, node, more), update };
}
