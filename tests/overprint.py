"""Drawing figures in a browser, to find text that is cut off or printed over other text."""

import json

from plotly.offline import get_plotlyjs

FIND = """plot => {
  const frame = plot.getBoundingClientRect(), faults = [];
  const corners = text => {
    const {x, y, width, height} = text.getBBox(), matrix = text.getScreenCTM();
    const [a, b, c, d] = [x + 1, x + width - 1, y + 3, y + height - 3];  // The ink, roughly.
    return [[a, c], [b, c], [b, d], [a, d]].map(p => new DOMPoint(...p).matrixTransform(matrix));
  };
  const apart = (p, q) => [0, 1].some(n => {
    const along = v => v.x * (p[n + 1].x - p[n].x) + v.y * (p[n + 1].y - p[n].y);
    const [a, b] = [p.map(along), q.map(along)];
    return Math.max(...a) <= Math.min(...b) || Math.max(...b) <= Math.min(...a);
  });
  const texts = [...plot.querySelectorAll("text")]
    .filter(t => t.textContent.trim() && t.getBBox().width && getComputedStyle(t).opacity > 0)
    .map(t => [t.textContent, corners(t)]);
  texts.forEach(([name, p], n) => {
    const inside = v => frame.left <= v.x && v.x <= frame.right
      && frame.top <= v.y && v.y <= frame.bottom;
    if (!p.every(inside)) faults.push(`cut off: ${name}`);
    for (const [other, q] of texts.slice(0, n))
      if (!apart(p, q) && !apart(q, p)) faults.push(`${name} over ${other}`);
  });
  return faults;
}"""


def draw(page, figures):
    """The faults of each figure that has any, by name."""
    page.set_content("<body style='display: flex; flex-wrap: wrap; gap: 8px; background: grey'>")
    page.add_script_tag(content=get_plotlyjs())
    script = f"""async figure => {{
      const plot = document.body.appendChild(document.createElement("div"));
      plot.style.height = figure.layout.height + "px";
      await Plotly.newPlot(plot, figure.data, figure.layout, {{staticPlot: true}});
      return ({FIND})(plot);
    }}"""
    found = {name: page.evaluate(script, json.loads(f.to_json())) for name, f in figures.items()}
    return {name: faults for name, faults in found.items() if faults}
