/** A large library, such as "Plotly". One script on the page provides it, and all share it. */
function wbLibrary(name) {
  const library = ((globalThis.wbLibraries ??= {})[name] ??= {});
  library.loaded ??= new Promise((resolve) => (library.provide = resolve));
  return library;
}

/** Provide a library from its source, unless another widget has. */
function wbLoad(name, source) {
  const library = wbLibrary(name), type = "text/javascript";
  library.loading ??= import(URL.createObjectURL(new Blob([source, `\nexport default ${name};`], { type })));
  library.loading.then((module) => library.provide(module.default));
}
