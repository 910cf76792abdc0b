/* global WB_SOURCE, wbExplorer, wbKeepListening, wbKernelNotice, wbLoad */

export default {
  initialize: wbKeepListening,
  render({ model, el }) {
    wbLoad("CircuitsVis", WB_SOURCE);
    const { node, close } = wbExplorer(model);
    el.append(node);
    node.prepend(wbKernelNotice(model, el, node));
    return close;
  },
};
