/* global wbChip, wbElement, wbFill, wbLayers, wbQuiet, wbRange */

const WB_FLAT = 0.001, WB_SHADES = 64;
const WB_MOST_STRIPS = 24; // A model with more heads shows one layer at a time.
const WB_LETTER = 7.3, WB_SWITCHES = 66, WB_NOTES = 408, WB_WIDE = 920; // Pixels, as in explorer.css.

/** Give each symbol a column. Words that do not fit side by side stand upright. */
function wbSetColumns(grid, symbols, words, width) {
  const sizes = symbols.map((symbol) => symbol.length * WB_LETTER + 3);
  const room = width - WB_SWITCHES - (width > WB_WIDE ? WB_NOTES : 0);
  const upright = words && sizes.reduce((sum, size) => sum + size + 1, 0) > room;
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
  const rule = (n) => `.wb-shade-${n} { background-color: rgb(var(--wb-attention) / ${0.07 + (0.93 * n) / (WB_SHADES - 1)}); }`;
  return wbElement("style", {}, wbRange(WB_SHADES).map(rule).join("\n"));
}

/** Types depend on the order of the weights alone, which `stretch` makes visible in a flat head. */
function wbShade(strip, weights, symbols, stretch) {
  const high = Math.max(...weights), low = stretch ? Math.min(...weights) : 0;
  while (strip.childElementCount > weights.length) strip.lastChild.remove();
  while (strip.childElementCount < weights.length) strip.append(document.createElement("div"));
  const cells = [...strip.children];
  weights.forEach((weight, index) => {
    cells[index].className = `wb-shade-${Math.round((WB_SHADES - 1) * (high > low ? (weight - low) / (high - low) : 0.3))}`;
  });
  strip.onmouseover = ({ target }) => {
    const index = cells.indexOf(target);
    if (index >= 0) target.title = `${symbols[index]} at ${index + 1}: ${weights[index].toPrecision(4)}`;
  };
}

/** The types whose symbols all get more weight than any other, and the shares of those that are scored so. */
function wbFavoured(weights, types, marks = []) {
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  return types.flatMap(({ label, share, either_way }, n) => {
    if (!marks[n]) return [];
    const [inside, outside] = ["1", "0"].map((flag) => weights.filter((_, at) => marks[n][at] === flag));
    if (share) return `${label} ${Math.round((100 * sum(inside)) / (sum(weights) || 1))}%`;
    return Math.min(...inside) > Math.max(...outside) || (either_way && Math.min(...outside) > Math.max(...inside)) ? label : [];
  });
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
  const spread = wbElement("span.wb-spread"), here = wbElement("b"), chips = wbElement(".wb-types");
  const notes = wbElement(".wb-notes", {}, wbElement(".wb-here", {}, spread, here), chips);
  let drawn = "";

  function update(head, { symbols, marks }, types, off, stretch) {
    const [opening, closing] = setup.frame, weights = head.weights.slice(opening, opening + symbols.length), uneven = wbSpread(weights);
    if (button.ariaPressed !== String(off)) {
      Object.assign(button, { title: `${off ? "Restore" : "Ablate"} head ${name}`, ariaPressed: String(off) });
      button.textContent = button.disabled ? name : `${name} ${off ? "off" : "on"}`;
    }
    wbShade(strip, weights, symbols, stretch);
    strip.classList.toggle("wb-faint", off || (stretch && uneven < WB_FLAT));
    spread.textContent = uneven < WB_FLAT ? "flat" : `spread ${(100 * uneven).toFixed(uneven < 0.1 ? 1 : 0)}%`;
    const ends = [opening && ` BOS gets ${head.weights[0].toPrecision(2)}.`, closing && ` EOS gets ${head.weights.at(-1).toPrecision(2)}.`];
    spread.title = `Highest minus lowest weight, over the highest: ${uneven.toPrecision(2)}.${ends.filter(Boolean).join("")}`;
    const favoured = off ? [] : wbFavoured(weights, setup.types, marks);
    here.title = here.textContent = favoured.length ? `here: ${favoured.join(", ")}` : "";
    if (drawn !== (drawn = JSON.stringify(types))) wbFill(chips, wbTypeChips(types));
  }

  return { nodes: [button, strip, notes], update };
}

/** The symbols, the task's profile of them, and each head's EOS attention in the same columns. */
function wbStrips(setup, toggle, look) {
  const layers = wbLayers(look), elsewhere = wbQuiet(""), chooser = wbElement(".wb-row", {}, layers.label, elsewhere);
  const node = wbElement(".wb-strips-holder"), grid = wbElement(setup.words ? ".wb-strips.wb-words" : ".wb-strips");
  const bars = wbElement(".wb-cells.wb-profile"), keys = wbElement(".wb-cells.wb-keys");
  const legend = setup.profile && wbChip(`${setup.profile.negative}: ${setup.profile.name} below 0`, "var(--wb-alert)");
  let rows = [], layout = "", columns = [], width = Infinity;
  const more = wbQuiet("");

  function fit() {
    wbSetColumns(grid, columns, setup.words, width);
    const cut = columns.length * (setup.words ? 13 : 6) > width - WB_SWITCHES;
    more.textContent = cut ? `Scroll sideways for all ${columns.length} ${setup.unit}s.` : "";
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
      [wbQuiet("key"), keys, wbElement(".wb-notes.wb-wide", {}, legend)],
      rows.flatMap((row) => row.nodes),
    );
  }

  function update(view, shown, facts, stretch) {
    // Bad input clears the drawing but keeps its room, so that nothing below it moves.
    node.style.minHeight = shown ? "" : `${node.offsetHeight}px`;
    if (!shown) return grid.remove();
    if (!grid.parentNode) node.append(grid);
    const { symbols, profile } = view, ablated = facts.ablated.map((head) => head.join("."));
    chooser.hidden = shown.heads.length <= WB_MOST_STRIPS;
    layers.update(facts.layers, shown.layer);
    elsewhere.textContent = `${facts.heads} of ${shown.heads.length} heads.${ablated.length ? ` Off: ${ablated.join(", ")}` : ""}`;
    const heads = shown.heads.filter(({ layer }) => chooser.hidden || layer === shown.layer);
    lay(heads);
    columns = symbols;
    fit();
    wbFill(bars, profile ? wbProfileBars({ ...setup.profile, values: profile }) : wbQuiet("not known for this string"));
    wbFill(keys, symbols.map((symbol, j) => wbElement(profile?.[j] < 0 ? ".wb-symbol.wb-negative" : ".wb-symbol", {}, symbol)));
    heads.forEach((head, n) => {
      const name = `${head.layer}.${head.head}`;
      rows[n].update(head, view, facts.types[name] ?? [], ablated.includes(name), stretch);
    });
  }

  return { node: wbElement("", {}, chooser, node, more), update };
}
