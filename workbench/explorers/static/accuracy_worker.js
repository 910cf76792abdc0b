/* global wbTransformer */

/** Accuracy under an ablation. It takes seconds, so it runs beside the page. */
onmessage = ({ data: { network, ablated, mode, splits } }) => {
  const run = wbTransformer(network, ablated, mode), result = {};
  const total = splits.id.length + splits.ood.length;
  let done = 0;
  for (const [split, examples] of Object.entries(splits)) {
    let right = 0;
    for (const { tokens, label } of examples) {
      const { logits } = run(tokens);
      right += logits[1] > logits[0] === label;
      if (++done % 100 === 0) postMessage({ progress: done / total });
    }
    result[split] = right / examples.length;
  }
  postMessage(result);
};
