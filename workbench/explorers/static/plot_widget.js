/* global wbKeepListening, wbPlot */

export default {
  initialize: wbKeepListening,
  render({ model, el }) {
    const plot = wbPlot((event, point) => model.send({ event, trace: point.curveNumber, point: point.pointNumber }));
    const update = () => plot.update(JSON.parse(model.get("_whole")));
    el.append(plot.node);
    model.on("change:_whole", update);
    update();
    return plot.close;
  },
};
