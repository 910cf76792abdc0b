/* global wbTransformer */

/** Accuracy under an ablation. It takes seconds, so it runs beside the page. */
onmessage = ({ data: { network, ablated, mode, splits } }) => {
  const run = wbTransformer(network, ablated, mode), result = {};
  const total = splits.reduce((sum, [, examples]) => sum + examples.length, 0);
  let done = 0;
  for (const [split, examples] of splits) {
    let right = 0;
    for (const { tokens, target } of examples) {
      const { logits } = run(tokens);
      right += logits.indexOf(Math.max(...logits)) === target;
      if (++done % 100 === 0) postMessage({ progress: done / total });
    }
    result[split] = right / examples.length;
  }
  postMessage(result);
};
