/* global Plotly, wbKernelNotice, wbPlotly */

wbPlotly().provide(Plotly);

export default {
  render({ model, el }) {
    // A view is drawn before it is put in its box.
    const watcher = new ResizeObserver(() => {
      const root = el.closest(".wb-population");
      if (root && !el.childElementCount) el.append(wbKernelNotice(model, el, root));
    });
    watcher.observe(el);
    return () => watcher.disconnect();
  },
};
