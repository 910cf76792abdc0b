/* global wbExplorer, wbKernelNotice */

export default {
  render({ model, el }) {
    const { node, close } = wbExplorer(model);
    el.append(node);
    node.prepend(wbKernelNotice(model, el, node));
    return close;
  },
};
