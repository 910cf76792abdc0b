// `explorers/scripts.py` joins these files into one script, so they share their top-level names.

/** An element. Text is always added as text, never parsed as HTML. */
function wbElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(tag || "div"), rest);
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(style ?? {})) node.style.setProperty(name, value);
  wbFill(node, ...children);
  return node;
}

/** Replace an element's children. Lists are flattened, and null, undefined and false left out. */
function wbFill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => (child ?? false) !== false));
}

/** A labelled drop-down. `options` are [value, text] pairs. */
function wbSelect(name, options, onchange) {
  const select = wbElement("select", { name, onchange: () => onchange(select.value) });
  wbSetOptions(select, options);
  return { select, label: wbElement("label", {}, name, select) };
}

function wbSetOptions(select, options) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
}

/** A drop-down of a model's layers. */
function wbLayers(onchange) {
  const { select, label } = wbSelect("Layer", [], onchange);
  function update(count, chosen) {
    if (select.length !== count) wbSetOptions(select, wbRange(count).map((n) => [n, n]));
    select.value = chosen;
  }
  return { label, update };
}

function wbChip(text, colour, title = "") {
  return wbElement("span.wb-chip", { title, style: { "--wb-colour": colour } }, text);
}

function wbQuiet(text) {
  return wbElement("span.wb-quiet", {}, text);
}

/** What to compare a string or a pair of texts by, or to keep it under. */
function wbKey(example) {
  return JSON.stringify(example);
}

function wbRange(length) {
  return Array.from({ length }, (_, index) => index);
}

function wbBytes(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

function wbFloats(base64) {
  return new Float32Array(wbBytes(base64).buffer);
}
