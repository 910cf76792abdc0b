/* global wbElement, wbFill, wbFloats, wbKey, wbLayers, wbLibrary, wbRange, wbSpread, wbTokens */

const WB_QUIET_MS = 450;
const WB_MOST_LARGE_THUMBNAILS = 8; // More would run on far below the labelled pattern.
const WB_MOST_LABELLED = 80; // Tokens. Beyond, circuitsvis takes seconds and its labels overprint.

/** A pattern as pixels, shaded by each weight's ratio to even attention, so that late rows show too. */
function wbPaint(canvas, values, size, isTwoWay) {
  const image = new ImageData(size, size), pixels = new Uint32Array(image.data.buffer);
  for (let query = 0; query < size; query++) {
    const nKeys = isTwoWay ? size : query + 1;
    for (let key = 0, at = query * size; key < nKeys; key++, at++) {
      const ratio = values[at] * nKeys;
      pixels[at] = ((10 + 245 * Math.min(1, ratio / 3)) << 24) | 0x882233; // Alpha, then #332288 backwards.
    }
  }
  if (canvas.width !== size || canvas.height !== size) canvas.width = canvas.height = size;
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/**
 * circuitsvis's view of one pattern.
 *
 * Drawing takes long enough to stall typing, so it waits for a pause. circuitsvis's `render` makes
 * a React root that is never freed, so it is called once, on a component that we update ourselves.
 */
function wbLabelledPattern(container, isTwoWay) {
  const node = wbElement(".wb-pattern", { id: `wb-${Math.random().toString(36).slice(2)}` });
  let CircuitsVis = null, next = null, drawn = null, timer = null, holder = null, mounted = false;

  function Holder() { holder = this; }
  Holder.prototype.isReactComponent = {};
  // The bundle does not export React, so borrow an element's shape from its smallest component.
  Holder.prototype.render = () => drawn && { ...CircuitsVis.Hello({ name: "" }), type: CircuitsVis.AttentionPattern, props: drawn };

  async function draw() {
    CircuitsVis = await wbLibrary("CircuitsVis").loaded;
    if (!node.offsetWidth && next) return; // A chart drawn out of sight would take no size.
    const size = next?.tokens.length;
    drawn = next && {
      tokens: next.tokens,
      attention: wbRange(size).map((query) => Array.from(next.values.subarray(query * size, (query + 1) * size))),
      positiveColor: "#332288",
      maskUpperTri: !isTwoWay,
      upperTriColor: "#f2f2f2",
    };
    if (holder) holder.updater.enqueueForceUpdate(holder);
    else if (!mounted && drawn) {
      mounted = true;
      CircuitsVis.render(node.id, Holder, {});
    }
    container.classList.remove("wb-stale");
  }

  function update(pattern, delay) {
    next = pattern;
    container.classList.add("wb-stale");
    clearTimeout(timer);
    timer = setTimeout(draw, delay);
  }

  // JupyterLab attaches an output only when it scrolls into view.
  const watcher = new ResizeObserver(() => container.classList.contains("wb-stale") && update(next, WB_QUIET_MS));
  watcher.observe(node);
  return { node, update, close: () => (update(null, 0), watcher.disconnect()) };
}

/** One layer's whole patterns: a thumbnail per head, and the chosen head at full size. */
function wbPatterns(setup, look) {
  const container = wbElement(".wb-circuitsvis"), thumbnails = wbElement(".wb-thumbnails");
  const large = wbLabelledPattern(container, setup.two_way), layer = wbLayers(look);
  const caption = wbElement("span.wb-quiet");
  const node = wbElement(".wb-patterns", {}, wbElement(".wb-row", {}, layer.label, caption), container);
  let data = null, chosen = 0, owner = null, followed = null;
  container.append(thumbnails, large.node);

  function thumbnail(head) {
    const onclick = () => ((chosen = head), draw(0));
    return wbElement("button.wb-thumbnail", { onclick, title: "Darkest is three times even attention, or more" }, wbElement("canvas"), wbElement("span"));
  }

  function draw(delay) {
    const { heads, shown, tokens: { length: size } } = data;
    const pattern = (head) => data.values.subarray(head * size * size, (head + 1) * size * size);
    if (thumbnails.childElementCount !== heads) wbFill(thumbnails, wbRange(heads).map(thumbnail));
    [...thumbnails.children].forEach((button, head) => {
      button.ariaPressed = String(head === chosen);
      button.lastChild.textContent = `head ${shown}.${head}`;
      wbPaint(button.firstChild, pattern(head), size, setup.two_way);
    });
    caption.textContent = `${owner}: full pattern of head ${shown}.${chosen}. Rows are queries (destination), columns are keys (source).`;
    container.classList.toggle("wb-many-heads", heads > WB_MOST_LARGE_THUMBNAILS);
    container.classList.toggle("wb-long", size > WB_MOST_LABELLED);
    large.update(size > WB_MOST_LABELLED ? null : { tokens: data.tokens, values: pattern(chosen) }, delay);
  }

  function update(shown, view, { run_id: runId, layers, heads }, highlighted) {
    // Bad input keeps the view's room and its size. A model without patterns takes none.
    node.hidden = shown ? !shown.patterns : !data;
    node.style.visibility = shown ? "" : "hidden";
    if (!shown?.patterns) return;
    const { patterns } = shown, moved = shown.layer !== data?.shown;
    data = { heads, shown: shown.layer, tokens: wbTokens(setup, view).names, values: typeof patterns === "string" ? wbFloats(patterns) : patterns };
    if (owner !== runId) {
      // Open on the layer's least even head.
      const spreads = shown.heads.filter((head) => head.layer === shown.layer).map(({ weights }) => wbSpread(weights));
      [owner, chosen] = [runId, spreads.indexOf(Math.max(...spreads))];
    }
    // The highlighted head is chosen once, when its layer comes up. After that a thumbnail can choose another.
    const isInSight = highlighted?.[0] === shown.layer && highlighted[1] < heads;
    const follows = isInSight && followed !== wbKey([runId, highlighted]);
    if (follows) chosen = highlighted[1];
    followed = isInSight ? wbKey([runId, highlighted]) : null;
    layer.update(layers, shown.layer);
    draw(moved || follows ? 0 : WB_QUIET_MS);
  }

  return { node, update, close: large.close };
}
