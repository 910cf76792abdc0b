// These files are joined into one module, after the circuitsvis bundle.

/** An element. Text is always added as text, never parsed as HTML. */
function wbElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(tag || "div"), rest);
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(style ?? {})) node.style.setProperty(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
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

function wbChip(text, colour, title = "") {
  return wbElement("span.wb-chip", { title, style: { "--wb-colour": colour } }, text);
}
