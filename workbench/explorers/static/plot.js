/* global wbElement, wbLibrary */

// What Python draws for a white page, and what takes its place on a dark one.
const WB_ON_DARK = { "#222222": "#eeeeee", "#000000": "#ffffff", "#666666": "#bbbbbb", "#E8E8E8": "#3a3a3a", "#004488": "#6fa8dc", "#332288": "#9c8cff" };
const WB_ROOMY = 760, WB_LINE = 19; // Pixels.

/** Plotly's markup as plain text. A parsed document runs and fetches nothing. */
function wbPlain(markup = "") {
  return new DOMParser().parseFromString(markup.replaceAll("<br>", " "), "text/html").body.textContent;
}

/** A copy of a figure in the page's colours, without its title. In a narrow box the legend goes below. */
function wbThemed({ data, layout: { title, ...layout } }, width) {
  const dark = document.body.dataset.jpThemeLight === "false", clear = "rgba(0,0,0,0)";
  const paint = (key, value) => (dark && key.endsWith("color") && typeof value === "string" ? (WB_ON_DARK[value] ?? value) : value);
  const listed = data.filter((trace) => trace.name && trace.showlegend !== false), below = width < WB_ROOMY;
  const columns = Math.max(1, Math.floor(width / (50 + 7 * Math.max(0, ...listed.map(({ name }) => name.length)))));
  const place = { orientation: "h", xref: "container", x: 0, xanchor: "left", yref: "container", y: 0, yanchor: "bottom", maxheight: 1000 };
  Object.assign(layout, {
    width,
    height: Math.min(layout.height ?? 420, 360) + (below && listed.length ? WB_LINE * (2 + Math.ceil(listed.length / columns)) : 0),
    margin: { l: 50, r: 28, t: 10, b: 50 },
    legend: { ...layout.legend, ...(below && place), title: { ...layout.legend?.title, side: "top" } },
    modebar: { orientation: "v", bgcolor: clear, color: "#888888", activecolor: "#222222" },
    paper_bgcolor: clear,
    plot_bgcolor: clear,
    // A zoom lasts while the axes mean the same, and a group stays hidden while it is listed.
    uirevision: JSON.stringify([layout.xaxis?.title, layout.yaxis?.title, title?.text]),
  });
  const uid = ({ name }, n) => (name ? [...name.replace(/ \(\d+\).*/, "")].map((letter) => letter.codePointAt(0)).join("-") : `n${n}`);
  return JSON.parse(JSON.stringify({ data: data.map((trace, n) => ({ ...trace, uid: `t${uid(trace, n)}` })), layout }), paint);
}

/** A plot that follows its box and the theme. Its title and note are HTML, so that they wrap. */
function wbPlot(onClick) {
  const title = wbElement(".wb-title"), note = wbElement(".wb-quiet.wb-note"), target = wbElement("");
  const node = wbElement(".wb-plot", {}, title, note, target);
  const config = { displaylogo: false, showSendToCloud: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  let figure = null, width = 0, listening = false, queue = Promise.resolve();

  async function draw() {
    const Plotly = await wbLibrary("Plotly").loaded;
    width = node.clientWidth || width; // JupyterLab hides everything while the theme changes.
    if (!figure || !width) return; // Not on the page yet: the observer calls again.
    title.textContent = wbPlain(figure.layout.title?.text);
    note.textContent = wbPlain(figure.layout.title?.subtitle?.text);
    await Plotly.react(target, { ...wbThemed(figure, width), config });
    if (!listening) target.on("plotly_click", ({ points }) => onClick(points[0]));
    listening = true;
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
