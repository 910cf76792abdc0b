// Our transformer, for the exported page. Tests compare its logits with TransformerLens's.

const WB_BOS = 0, WB_EOS = 2;

/** `matrix` has a row per input, as in TransformerLens. Four rows at a time write the output a quarter as often. */
function wbLinear(matrix, bias, input) {
  const size = bias.length, output = new Float64Array(bias);
  let row = 0;
  for (; row + 4 <= input.length; row += 4) {
    const a = input[row], b = input[row + 1], c = input[row + 2], d = input[row + 3];
    for (let n = 0, at = row * size; n < size; n++, at++) {
      output[n] += a * matrix[at] + b * matrix[at + size] + c * matrix[at + 2 * size] + d * matrix[at + 3 * size];
    }
  }
  for (; row < input.length; row++) for (let n = 0; n < size; n++) output[n] += input[row] * matrix[row * size + n];
  return output;
}

function wbLayerNorm(scale, bias, input, eps) {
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

/** One of `count` equal parts of an array. */
function wbPart(values, index, count) {
  return values.subarray((index * values.length) / count, ((index + 1) * values.length) / count);
}

/**
 * A network with some heads ablated, as a function from tokens to logits and patterns.
 *
 * Attention is causal, so the work for the tokens shared with the last call is kept.
 */
function wbTransformer({ weights, means, layers, heads, positions, eps }, ablated = [], mode = "uniform") {
  const width = weights["ln_final.w"].length, size = width / heads;
  const off = new Set(ablated.map(([layer, head]) => layer * heads + head));
  const norm = (name, input) => wbLayerNorm(weights[`${name}.w`], weights[`${name}.b`], input, eps);
  const linear = (part, name, input) => wbLinear(weights[`${part}.W_${name}`], weights[`${part}.b_${name}`], input);
  const past = []; // For each position: its token, and each head's query, key, value and pattern.

  function pattern(index, query) {
    const row = new Float64Array(query + 1), ours = past[query].heads[index].Q;
    if (off.has(index) && mode === "uniform") return row.fill(1 / (query + 1));
    if (off.has(index) && mode === "mean") {
      const table = past[query].token === WB_EOS ? means.eos : means.symbols;
      return table.subarray((index * positions + query) * positions).subarray(0, query + 1);
    }
    let high = -Infinity, total = 0;
    for (let key = 0; key <= query; key++) {
      const theirs = past[key].heads[index].K;
      let score = 0;
      for (let n = 0; n < size; n++) score += ours[n] * theirs[n];
      high = Math.max(high, (row[key] = score / Math.sqrt(size)));
    }
    for (let key = 0; key <= query; key++) total += row[key] = Math.exp(row[key] - high);
    for (let key = 0; key <= query; key++) row[key] /= total;
    return row;
  }

  function mixed(layer, query) {
    const z = new Float64Array(width);
    for (let head = 0, index = layer * heads; head < heads; head++, index++) {
      if (mode === "zero" && off.has(index)) continue;
      const row = past[query].rows[index];
      for (let key = 0; key <= query; key++) {
        const theirs = past[key].heads[index].V;
        for (let n = 0; n < size; n++) z[head * size + n] += row[key] * theirs[n];
      }
    }
    return z;
  }

  function read(token) {
    const query = past.length, here = { token, heads: [], rows: [] };
    const stream = new Float64Array(weights["embed.W_E"].subarray(token * width, (token + 1) * width));
    wbAdd(stream, weights["pos_embed.W_pos"].subarray(query * width));
    past.push(here);
    for (let layer = 0; layer < layers; layer++) {
      const block = `blocks.${layer}`, input = norm(`${block}.ln1`, stream);
      for (let head = 0; head < heads; head++) {
        const own = (name) => wbPart(weights[`${block}.attn.${name}`], head, heads);
        here.heads.push({ Q: wbLinear(own("W_Q"), own("b_Q"), input), K: wbLinear(own("W_K"), own("b_K"), input), V: wbLinear(own("W_V"), own("b_V"), input) });
        here.rows.push(pattern(layer * heads + head, query));
      }
      if (layer === layers - 1 && token !== WB_EOS) return; // Nothing reads the rest.
      wbAdd(stream, linear(`${block}.attn`, "O", mixed(layer, query)));
      wbAdd(stream, linear(`${block}.mlp`, "out", wbGelu(linear(`${block}.mlp`, "in", norm(`${block}.ln2`, stream)))));
    }
    here.logits = linear("unembed", "U", norm("ln_final", stream));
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
