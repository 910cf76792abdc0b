/* global wbChip, wbElement */

const WB_FLAT = 0.001;

function wbCells(count, cells) {
  return wbElement(".wb-cells", { style: { "--wb-count": count || 1 } }, cells);
}

function wbDepthProfile(depths) {
  const top = Math.max(1, ...depths), bottom = Math.min(0, ...depths), span = top - bottom;
  const bars = depths.map((depth) => {
    const place = { top: `${(100 * (top - Math.max(depth, 0))) / span}%`, height: `${(100 * Math.abs(depth)) / span}%` };
    const bar = wbElement(depth < 0 ? ".wb-violation" : "", { style: place });
    return wbElement(".wb-depth", { title: `depth ${depth}` }, bar);
  });
  return wbCells(depths.length, bars);
}

/** How uneven a head is on the brackets: highest minus lowest weight, as a share of the highest. */
function wbSpread(brackets) {
  return brackets.length ? 1 - Math.min(...brackets) / (Math.max(...brackets) || 1) : 0;
}

/** Types depend on the order of the weights alone, which `stretch` makes visible in a flat head. */
function wbStrip(brackets, stretch) {
  const high = Math.max(...brackets), low = stretch ? Math.min(...brackets) : 0;
  const cell = (weight, index) =>
    wbElement(".wb-cell", {
      title: `bracket ${index + 1}: ${weight.toPrecision(4)}`,
      style: { "--wb-weight": `${high > low ? (100 * (weight - low)) / (high - low) : 30}%` },
    });
  const strip = wbCells(brackets.length, brackets.map(cell));
  strip.classList.toggle("wb-faint", stretch && wbSpread(brackets) < WB_FLAT);
  return strip;
}

/** A head's types, merged over the two splits, and what it does on this string. */
function wbHeadNotes(head, mixed) {
  const names = [...new Set(head.types.map((type) => type.name))];
  const chips = names.map((name) => {
    const found = head.types.filter((type) => type.name === name);
    const splits = found.map((type) => type.split.toUpperCase());
    const scores = found.map((type, n) => `${splits[n]} score ${type.score.toFixed(2)}`).join(", ");
    return wbChip(`${name.replaceAll("_", "-")} ${splits.join("+")}`, found[0].colour, scores);
  });
  const here = head.tracks
    ? wbElement("b", {}, `✓ favours ${head.tracks.replace("_", "-")}s here`)
    : mixed && wbElement("span.wb-quiet", {}, "no tracking here");
  const spread = wbSpread(head.weights.slice(1, -1));
  const text = spread < WB_FLAT ? "flat" : `spread ${(100 * spread).toFixed(spread < 0.1 ? 1 : 0)}%`;
  const title = `Highest minus lowest weight, over the highest: ${spread.toPrecision(2)}`;
  return wbElement(".wb-notes", {}, wbElement("span.wb-spread", { title }, text), here, chips);
}

/** The brackets, their depths, and each head's EOS attention in the same columns. */
function wbStrips(view, model, ablated, stretch, toggle) {
  const { string, depths } = view, count = string.length;
  const mixed = depths.some((depth) => depth < 0) && depths.some((depth) => depth >= 0);
  const symbols = [...string].map((symbol, j) => wbElement(depths[j] < 0 ? ".wb-symbol.wb-violation" : ".wb-symbol", {}, symbol));
  const quiet = (text) => wbElement(".wb-quiet", {}, text);
  const rows = model.heads.flatMap((head) => {
    const off = ablated.some(([layer, index]) => layer === head.layer && index === head.head);
    const name = `${head.layer}.${head.head}`;
    const button = wbElement(
      "button.wb-head",
      { title: `${off ? "Restore" : "Ablate"} head ${name}`, ariaPressed: String(off), onclick: () => toggle(head.layer, head.head) },
      `${name} ${off ? "off" : "on"}`,
    );
    const strip = wbStrip(head.weights.slice(1, -1), stretch);
    if (off) strip.classList.add("wb-faint");
    return [button, strip, wbHeadNotes(head, mixed)];
  });
  const legend = wbElement(".wb-notes.wb-wide", {}, wbChip("violation: depth below 0", "var(--wb-violation)"));
  return wbElement(
    ".wb-strips",
    { style: { "--wb-count": count || 1 } },
    [quiet("depth"), wbDepthProfile(depths), wbElement(".wb-wide")],
    [quiet("key"), wbCells(count, symbols), legend],
    rows,
  );
}
