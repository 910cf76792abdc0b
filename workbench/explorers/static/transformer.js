// Our transformer, for the exported page. Tests compare its logits with TransformerLens's.

const WB_BOS = 0, WB_EOS = 2;

/** `matrix` has a row per output. Four rows at a time read the input a quarter as often. */
function wbLinear({ matrix, bias }, input) {
  const size = input.length, output = new Float64Array(bias);
  let row = 0;
  for (; row + 4 <= output.length; row += 4) {
    let a = 0, b = 0, c = 0, d = 0;
    for (let n = 0, at = row * size; n < size; n++, at++) {
      const x = input[n];
      a += x * matrix[at];
      b += x * matrix[at + size];
      c += x * matrix[at + 2 * size];
      d += x * matrix[at + 3 * size];
    }
    output[row] += a; output[row + 1] += b; output[row + 2] += c; output[row + 3] += d;
  }
  for (; row < output.length; row++) for (let n = 0; n < size; n++) output[row] += input[n] * matrix[row * size + n];
  return output;
}

function wbLayerNorm({ scale, bias }, input, eps) {
  const size = input.length, output = new Float64Array(size);
  let mean = 0, variance = 0;
  for (let n = 0; n < size; n++) mean += input[n] / size;
  for (let n = 0; n < size; n++) variance += (input[n] - mean) ** 2 / size;
  const factor = 1 / Math.sqrt(variance + eps);
  for (let n = 0; n < size; n++) output[n] = (input[n] - mean) * factor * scale[n] + bias[n];
  return output;
}

/** GELU's tanh form, in place. */
function wbGelu(values) {
  for (let n = 0; n < values.length; n++) {
    const x = values[n];
    values[n] = x / (1 + Math.exp(-2 * Math.sqrt(2 / Math.PI) * (x + 0.044715 * x * x * x)));
  }
  return values;
}

function wbAdd(sum, values) {
  for (let n = 0; n < sum.length; n++) sum[n] += values[n];
}

/**
 * A network with some heads ablated, as a function from tokens to logits and patterns.
 *
 * Attention is causal, so the work for the tokens shared with the last call is kept.
 */
function wbTransformer(network, ablated = [], mode = "uniform") {
  const { blocks, heads, width, positions, eps } = network, size = width / heads;
  const off = new Set(ablated.map(([layer, head]) => layer * heads + head));
  const past = []; // For each position: its token, and each layer's queries, keys, values and patterns.

  function pattern(layer, head, query) {
    const row = new Float64Array(query + 1), index = layer * heads + head;
    if (off.has(index) && mode === "uniform") return row.fill(1 / (query + 1));
    if (off.has(index) && mode === "mean") return row.map((_, key) => network.means[(index * positions + query) * positions + key]);
    const ours = past[query].qkv[layer];
    let high = -Infinity, total = 0;
    for (let key = 0; key <= query; key++) {
      const theirs = past[key].qkv[layer];
      let score = 0;
      for (let n = head * size; n < (head + 1) * size; n++) score += ours[n] * theirs[width + n];
      high = Math.max(high, (row[key] = score / Math.sqrt(size)));
    }
    for (let key = 0; key <= query; key++) total += row[key] = Math.exp(row[key] - high);
    for (let key = 0; key <= query; key++) row[key] /= total;
    return row;
  }

  function mixed(layer, query) {
    const z = new Float64Array(width);
    for (let head = 0; head < heads; head++) {
      if (mode === "zero" && off.has(layer * heads + head)) continue;
      const row = past[query].rows[layer * heads + head];
      for (let key = 0; key <= query; key++) {
        const theirs = past[key].qkv[layer];
        for (let n = head * size; n < (head + 1) * size; n++) z[n] += row[key] * theirs[2 * width + n];
      }
    }
    return z;
  }

  function read(token) {
    const query = past.length, here = { token, qkv: [], rows: [] };
    const stream = new Float64Array(network.embed.subarray(token * width, (token + 1) * width));
    wbAdd(stream, network.places.subarray(query * width));
    past.push(here);
    blocks.forEach((block, layer) => {
      here.qkv.push(wbLinear(block.qkv, wbLayerNorm(block.ln1, stream, eps)));
      for (let head = 0; head < heads; head++) here.rows.push(pattern(layer, head, query));
      if (layer === blocks.length - 1 && token !== WB_EOS) return; // Nothing reads the rest.
      wbAdd(stream, wbLinear(block.out, mixed(layer, query)));
      wbAdd(stream, wbLinear(block.down, wbGelu(wbLinear(block.up, wbLayerNorm(block.ln2, stream, eps)))));
    });
    if (token === WB_EOS) here.logits = wbLinear(network.unembed, wbLayerNorm(network.ln, stream, eps));
  }

  /** `symbols` are the tokens between BOS and EOS. `rows[query][layer * heads + head][key]`. */
  return (symbols) => {
    const tokens = [WB_BOS, ...symbols, WB_EOS];
    let shared = 0;
    while (shared < past.length && past[shared].token === tokens[shared]) shared++;
    past.length = shared;
    tokens.slice(shared).forEach(read);
    return { logits: past.at(-1).logits, rows: past.map((position) => position.rows) };
  };
}
