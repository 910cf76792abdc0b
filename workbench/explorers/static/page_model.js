/* global wbFloats, wbKey, wbPieces, wbRange, wbTransformer */

const WB_FIRST_SYMBOL = 3;

/** A function from a string of a task's characters or words to its tokens, as `Alphabet` reads it. */
function wbSymbols(alphabet, { words, unit }) {
  const tokens = new Map(alphabet.map((symbol, n) => [symbol, n + WB_FIRST_SYMBOL]));
  const split = (text) => (words ? text.split(/\s+/).filter(Boolean) : [...(tokens.has(" ") ? text : text.replace(/\s/g, ""))]);
  const join = (symbols) => symbols.join(words ? " " : "");

  function hint(text) {
    const plain = split(text.toLowerCase().replace(/[^\p{L}\p{N}_\s]/gu, " "));
    return plain.length && plain.every((symbol) => tokens.has(symbol)) ? ` Without capitals and punctuation it can be read: '${join(plain)}'.` : "";
  }

  return (text, longest) => {
    const symbols = split(text), odd = symbols.findIndex((symbol) => !tokens.has(symbol));
    if (odd >= 0) throw new Error(`The string has '${symbols[odd]}' at position ${odd + 1}; that is not one of the task's ${unit}s.${hint(text)}`);
    if (symbols.length > longest) throw new Error(`The string has ${symbols.length} ${unit}s; the limit is ${longest}.`);
    return { string: join(symbols), symbols, separators: [], tokens: symbols.map((symbol) => tokens.get(symbol)), note: "" };
  };
}

/**
 * A function from an example to its symbols and tokens, and to what the task says of it. Python has
 * read the page's own examples. Any other is read here, if the page has the alphabet.
 */
function wbReader({ alphabet, readings, state: { setup } }) {
  const stored = new Map(readings.map((reading) => [wbKey(reading.string), reading]));
  if (!alphabet) return (example) => stored.get(wbKey(example));
  const tokenize = alphabet.pieces ? wbPieces(alphabet.pieces) : wbSymbols(alphabet.symbols, setup);
  const noRules = setup.rules ? "The rules are Python code, so this page knows their answers only for its examples." : "";

  return (example, longest = Infinity) => {
    if (setup.text && stored.has(wbKey(example))) return stored.get(wbKey(example));
    const reading = tokenize(example, longest);
    return stored.get(wbKey(reading.string)) ?? { ...reading, note: `${noRules} ${reading.note}`.trim() };
  };
}

/** Of two classes, the second one's; of more, each one's. */
function wbProbability({ logits }) {
  const odds = Array.from(logits, (logit) => Math.exp(logit - Math.max(...logits))), total = odds.reduce((a, b) => a + b);
  return odds.length === 2 ? odds[1] / total : odds.map((value) => value / total);
}

/** The weights and the mean patterns, as arrays. */
function wbUnpack({ weights, means, ...sizes }) {
  const arrays = (packed) => Object.fromEntries(Object.entries(packed).map(([name, text]) => [name, wbFloats(text)]));
  return { ...sizes, weights: arrays(weights), means: arrays(means) };
}

/** One model of the exported page, in one panel: the browser's twin of `Panel`. */
function wbPageModel(entry, page, read) {
  const network = entry.network && wbUnpack(entry.network), intact = network && wbTransformer(network), { tests } = entry;
  let ablated = [], mode = "", edited = intact, worker = null;

  /** Ablate these heads from now on, and report their accuracies: at once if they are stored. */
  function ablate(heads, how, report) {
    if (JSON.stringify([heads, how]) === JSON.stringify([ablated, mode])) return;
    [ablated, mode] = [heads, how];
    edited = heads.length ? wbTransformer(network, heads, mode) : intact;
    worker?.terminate();
    const key = `${mode} ${heads.map((head) => head.join(".")).join(" ")}`;
    const finish = (found) => report({ ...(entry.ablations[key] = found), lost_task: found.id < entry.least_kept });
    if (!heads.length) return report({});
    if (entry.ablations[key]) return finish(entry.ablations[key]);
    report({ progress: 0 });
    const examples = ({ strings, targets }) => strings.map((string, n) => ({ tokens: read(string).tokens, target: targets[n] }));
    worker = new Worker(`data:text/javascript,${encodeURIComponent(page.worker)}`);
    worker.onmessage = ({ data }) => ("progress" in data ? report(data) : finish(data));
    worker.postMessage({ network, ablated, mode, splits: Object.entries(tests).map(([split, test]) => [split, examples(test)]) });
  }

  function view({ string, tokens }, wanted) {
    const { layers, heads: count } = entry.facts, layer = wanted < 0 ? layers - 1 : Math.min(wanted, layers - 1);
    if (!network) return { ...entry.views.find(([stored]) => wbKey(stored) === wbKey(string))[1], layer };
    const before = intact(tokens), after = edited(tokens), size = after.rows.length, patterns = new Float32Array(count * size * size);
    after.rows.forEach((rows, query) => wbRange(count).forEach((head) => patterns.set(rows[layer * count + head], (head * size + query) * size)));
    const heads = after.rows.at(-1).map((row, index) => ({ layer: Math.floor(index / count), head: index % count, weights: Array.from(Float32Array.from(row)) }));
    return { logits: Array.from(after.logits), probability: wbProbability(after), intact_probability: wbProbability(before), heads, layer, patterns };
  }

  const examples = (kind) => (kind === "misjudged" ? entry.misjudged : tests[kind].strings);
  return { longest: network?.positions - 2, facts: () => ({ ...entry.facts, ablated }), examples, ablate, view, close: () => worker?.terminate() };
}
