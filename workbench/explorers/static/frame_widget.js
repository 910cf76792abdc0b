/* global WB_SOURCE, wbKeepListening, wbKernelNotice, wbLoad */

export default {
  initialize: (context) => wbKeepListening(context, false),
  render({ model, el }) {
    wbLoad("Plotly", WB_SOURCE);
    // A view is drawn before it is put in its box.
    const watcher = new ResizeObserver(() => {
      const root = el.closest(".wb-population");
      if (root && !el.childElementCount) el.append(wbKernelNotice(model, el, root));
    });
    watcher.observe(el);
    return () => watcher.disconnect();
  },
};
