/* global wbKeepListening, wbPlot */

export default {
  initialize: wbKeepListening,
  render({ model, el }) {
    const plot = wbPlot(({ customdata }) => customdata && model.send({ run_id: customdata }));
    const update = () => plot.update(JSON.parse(model.get("drawn")));
    el.append(plot.node);
    model.on("change:drawn", update);
    update();
    return plot.close;
  },
};
