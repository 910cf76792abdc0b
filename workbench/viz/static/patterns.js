/* global CircuitsVis, wbElement, wbSelect, wbSetOptions */

const WB_QUIET_MS = 450;

/**
 * One layer's whole patterns, in circuitsvis.
 *
 * Drawing takes long enough to stall typing, so it waits for a pause. circuitsvis's `render` makes
 * a React root that is never freed, so it is called once, on a component that we update ourselves.
 */
function wbPatterns() {
  const target = wbElement(".wb-circuitsvis", { id: `wb-${Math.random().toString(36).slice(2)}` });
  const layer = wbSelect("Layer", [], () => schedule(0));
  const caption = "Full pattern. Rows are queries (destination), columns are keys (source).";
  const node = wbElement(".wb-patterns", {}, wbElement(".wb-row", {}, layer.label, caption), target);
  let data = null, timer = null, holder = null, mounted = false;

  function Holder() { holder = this; }
  Holder.prototype.isReactComponent = {};
  Holder.prototype.render = () => {
    if (!data) return null;
    const [, heads, size] = data.shape, shown = Number(layer.select.value);
    const bytes = Uint8Array.from(atob(data.patterns), (character) => character.charCodeAt(0));
    const values = new Float32Array(bytes.buffer);
    const row = (index) => Array.from(values.subarray(index * size, (index + 1) * size));
    const range = (length) => Array.from({ length }, (_, index) => index);
    const props = {
      tokens: data.tokens,
      attention: range(heads).map((h) => range(size).map((q) => row((shown * heads + h) * size + q))),
      attentionHeadNames: range(heads).map((head) => `${shown}.${head}`),
    };
    // The bundle does not export React, so borrow an element's shape from its smallest component.
    // The key drops the selected head when the number of heads changes.
    const element = CircuitsVis.Hello({ name: "" });
    return { ...element, type: CircuitsVis.AttentionHeads, key: String(heads), props };
  };

  function draw() {
    if (holder) holder.updater.enqueueForceUpdate(holder);
    else if (!mounted && data && target.isConnected) {
      mounted = true;
      CircuitsVis.render(target.id, Holder, {});
    }
    target.classList.remove("wb-stale");
  }

  function schedule(delay) {
    clearTimeout(timer);
    timer = setTimeout(draw, delay);
  }

  // JupyterLab attaches an output only when it scrolls into view.
  const watcher = new IntersectionObserver(() => mounted || schedule(WB_QUIET_MS));
  watcher.observe(target);

  function update(next) {
    data = next;
    node.hidden = !data;
    if (data && layer.select.length !== data.shape[0]) {
      wbSetOptions(layer.select, Array.from({ length: data.shape[0] }, (_, n) => [n, n]));
      layer.select.value = data.shape[0] - 1;
    }
    target.classList.add("wb-stale");
    schedule(data ? WB_QUIET_MS : 0);
  }

  return { node, update, close: () => (update(null), watcher.disconnect()) };
}
