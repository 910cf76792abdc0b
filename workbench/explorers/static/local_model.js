/* global wbKey, wbPageModel, wbReader */

/** What a widget's model gives `wbExplorer`, with the browser in place of the kernel. */
function wbLocalModel(page) {
  const read = wbReader(page), listeners = {}, panels = [];
  const state = { mode: "uniform", stretch: !page.state.setup.text, layer: -1, head: null, example: "", accuracies: [], ...page.state };
  let place = {};

  function publish(changes) {
    Object.assign(state, changes);
    for (const name in changes) listeners[`change:${name}`]?.forEach((listener) => listener());
  }

  function redraw() {
    try {
      const reading = read(state.string, Math.min(...panels.map(({ carried }) => carried.longest))), models = panels.map(({ carried }) => carried.view(reading, state.layer));
      publish({ message: "", view: { ...reading, models } });
    } catch (error) {
      publish({ message: error.message, view: {} });
    }
  }

  function redrawAll() {
    const accuracies = () => publish({ accuracies: panels.map((panel) => panel.accuracies) });
    for (const panel of panels) panel.carried.ablate(panel.ablated, state.mode, (found) => ((panel.accuracies = found), accuracies()));
    publish({ facts: panels.map(({ carried }) => carried.facts()) });
    accuracies();
    redraw();
  }

  const actions = {
    show(runId, index) {
      const entry = page.models.find(({ facts }) => facts.run_id === runId);
      panels[index]?.carried.close();
      panels.splice(index, 1, ...(entry ? [{ carried: wbPageModel(entry, page, read), ablated: [] }] : []));
      if (index === 0 && place.strings && wbKey(panels[0].carried.examples(place.kind)) !== wbKey(place.strings)) (place = {}), publish({ example: "" });
      redrawAll();
    },
    toggle(layer, head, index) {
      const { ablated } = panels[index], others = ablated.filter(([l, h]) => l !== layer || h !== head);
      panels[index].ablated = others.length < ablated.length ? others : [...ablated, [layer, head]].sort((a, b) => a[0] - b[0] || a[1] - b[1]);
      redrawAll();
    },
    step(kind, by) {
      const strings = panels[0].carried.examples(kind), start = place.kind === kind ? place.at : by > 0 ? -1 : 0;
      if (!strings.length) return publish({ example: "the first model misjudges none" });
      place = { kind, strings, at: (start + by + strings.length) % strings.length };
      publish({ string: strings[place.at], example: `${kind === "misjudged" ? kind : kind.toUpperCase()} ${place.at + 1} of ${strings.length}` });
      redraw();
    },
  };

  actions.show(page.models[0].facts.run_id, 0);
  return {
    get: (name) => state[name],
    set(name, value) {
      publish(name === "string" ? { string: value, example: "" } : { [name]: value });
      (name === "mode" ? redrawAll : redraw)();
    },
    save_changes() {},
    send: ({ action, arguments: values }) => actions[action](...values),
    on: (event, listener) => (listeners[event] ??= []).push(listener),
  };
}
