/* global wbElement, wbLibrary */

// What Python draws for a white page, and what takes its place on a dark one.
const WB_ON_DARK = { "#222222": "#eeeeee", "#000000": "#ffffff", "#666666": "#bbbbbb", "#E8E8E8": "#3a3a3a", "#004488": "#6fa8dc", "#332288": "#9c8cff" };
const WB_TOOLBAR = 24; // Pixels that no title may use.

/** A copy of a figure in the page's colours, with the widest of its layouts that fits. */
function wbFitted({ data, template, layouts }, width) {
  const dark = document.body.dataset.jpThemeLight === "false", clear = "rgba(0,0,0,0)";
  const paint = (key, value) => (dark && key.endsWith("color") && typeof value === "string" ? (WB_ON_DARK[value] ?? value) : value);
  const [, fitted] = layouts.find(([least]) => least <= width - WB_TOOLBAR) ?? layouts.at(-1);
  const modebar = { orientation: "v", bgcolor: clear, color: "#888888", activecolor: "#222222" };
  const layout = { ...fitted, template, width, modebar, paper_bgcolor: clear, plot_bgcolor: clear };
  return JSON.parse(JSON.stringify({ data, layout }), paint);
}

/** A plot that follows its box and the theme. It is always drawn from the whole figure. */
function wbPlot(onPoint) {
  const target = wbElement(""), node = wbElement(".wb-plot", {}, target);
  const config = { displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  let figure = null, width = 0, listening = false, queue = Promise.resolve();

  async function draw() {
    const Plotly = await wbLibrary("Plotly").loaded;
    width = node.clientWidth || width; // JupyterLab hides everything while the theme changes.
    if (!figure || !width) return; // Not on the page yet: the observer calls again.
    await Plotly.react(target, { ...wbFitted(figure, width), config });
    if (listening) return;
    listening = true;
    for (const event of ["plotly_click", "plotly_hover", "plotly_unhover"]) target.on(event, ({ points }) => onPoint(event, points[0]));
  }

  const redraw = () => (queue = queue.then(draw).catch(console.error));
  const size = new ResizeObserver(() => [0, width].includes(node.clientWidth) || redraw()), theme = new MutationObserver(redraw);
  size.observe(node);
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });

  function update(next) {
    figure = next;
    redraw();
  }

  function close() {
    figure = null;
    size.disconnect();
    theme.disconnect();
    wbLibrary("Plotly").loaded.then((Plotly) => Plotly.purge(target));
  }

  return { node, update, close };
}
