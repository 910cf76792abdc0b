/* global wbFloats, wbRange, wbTransformer */

const WB_FIRST_SYMBOL = 3;

/** Text to symbols and tokens, as `Alphabet` does it. */
function wbReader({ symbols, words, unit }) {
  const tokens = new Map(symbols.map((symbol, n) => [symbol, n + WB_FIRST_SYMBOL]));
  return (text, longest = Infinity) => {
    const found = words ? text.split(/\s+/).filter(Boolean) : [...(tokens.has(" ") ? text : text.replace(/\s/g, ""))];
    const odd = found.findIndex((symbol) => !tokens.has(symbol));
    if (odd >= 0) throw new Error(`The string has '${found[odd]}' at position ${odd + 1}; that is not one of the task's ${unit}s.`);
    if (found.length > longest) throw new Error(`The string has ${found.length} ${unit}s; the limit is ${longest}.`);
    return { string: found.join(words ? " " : ""), symbols: found, tokens: found.map((symbol) => tokens.get(symbol)) };
  };
}

/** The weights, with each base64 string made an array. */
function wbUnpack(value) {
  if (typeof value === "string") return wbFloats(value);
  if (Array.isArray(value)) return value.map(wbUnpack);
  return typeof value === "object" ? Object.fromEntries(Object.entries(value).map(([key, part]) => [key, wbUnpack(part)])) : value;
}

/** Whether every marked symbol gets more weight than every other. `marks` is ones and zeros. */
function wbFavours(weights, marks, wanted) {
  const side = (inside) => weights.filter((_, n) => (marks[n] === wanted) === inside);
  return Math.min(...side(true)) > Math.max(...side(false));
}

/** One model of the exported page, in one panel: the browser's twin of `ModelPanel`. */
function wbCarried(entry, page, read) {
  const network = wbUnpack(entry.network), intact = wbTransformer(network), tests = page.tests[entry.tests];
  const probability = ({ logits }) => 1 / (1 + Math.exp(logits[0] - logits[1]));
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
    const examples = ({ strings, labels }) => strings.map((string, n) => ({ tokens: read(string).tokens, label: labels[n] }));
    worker = new Worker(`data:text/javascript,${encodeURIComponent(page.worker)}`);
    worker.onmessage = ({ data }) => ("progress" in data ? report(data) : finish(data));
    worker.postMessage({ network, ablated, mode, splits: { id: examples(tests.id), ood: examples(tests.ood) } });
  }

  function view(tokens, marks) {
    const before = intact(tokens), after = edited(tokens), size = after.rows.length;
    const count = network.blocks.length * network.heads, patterns = new Float32Array(count * size * size);
    after.rows.forEach((rows, query) => rows.forEach((row, index) => patterns.set(row, (index * size + query) * size)));
    const heads = wbRange(count).map((index) => {
      const weights = Array.from(Float32Array.from(after.rows.at(-1)[index])), inner = weights.slice(1, -1);
      const passes = (type, n) => marks?.[n] && (wbFavours(inner, marks[n], "1") || (type.either_way && wbFavours(inner, marks[n], "0")));
      const place = { layer: Math.floor(index / network.heads), head: index % network.heads };
      return { ...place, weights, types: entry.types[index], favours: page.types.filter(passes).map((type) => type.label) };
    });
    const shape = [network.blocks.length, network.heads, size, size];
    return { logits: Array.from(after.logits), probability: probability(after), intact_probability: probability(before), heads, shape, patterns };
  }

  const examples = (kind) => (kind === "misjudged" ? entry.misjudged : tests[kind].strings);
  const facts = () => ({ ...entry.facts, ablated });
  return { longest: network.positions - 2, facts, examples, ablate, view, close: () => worker?.terminate() };
}
