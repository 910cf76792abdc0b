/* global wbElement */

const WB_PATIENCE_MS = 4000;
const WB_GONE = "The kernel has restarted or stopped, so this explorer no longer works. Run its cell again.";
const WB_SILENT = "No answer from the kernel yet. If it has restarted or stopped, run this cell again.";

/**
 * anywidget gives a script two seconds to load, and if it takes longer drops every message from the
 * kernel for good. When that has happened, listen as a plain widget does, and ask for what was lost.
 */
function wbKeepListening({ model }, hasState = true) {
  // `model` is a facade, and only its events name the widget behind it.
  model.on("change:_probe", async (widget) => {
    try {
      await widget?._handle_comm_msg?.({ content: { data: {} } });
    } catch {
      const plain = Object.getPrototypeOf(Object.getPrototypeOf(widget));
      widget.comm.on_msg((message) => plain._handle_comm_msg.call(widget, message));
      if (hasState) widget.comm.send({ method: "request_state" });
    }
  });
  model.set("_probe", true);
}

/**
 * Or JupyterLab takes the keys: an arrow would move to another cell, "d d" delete this one, and Ctrl+Z
 * undo its code. Only saving and running are left to it.
 */
function wbKeepKeys(root) {
  const forLab = ({ key, ctrlKey, metaKey, shiftKey }) => ((ctrlKey || metaKey) && key === "s") || ((ctrlKey || metaKey || shiftKey) && key === "Enter");
  const mark = (event) => event.target.toggleAttribute("data-lm-suppress-shortcuts", !(event.type === "keydown" && forLab(event)));
  for (const event of ["focusin", "keydown", "keyup"]) root.addEventListener(event, mark);
}

/**
 * A notice for when the controls in `root` can do nothing. JupyterLab announces a restart. Other
 * hosts do not, so each use of a control also asks the kernel for a sign of life.
 */
function wbKernelNotice(model, el, root) {
  const node = wbElement(".wb-message.wb-kernel", { role: "alert", hidden: true });
  let timer = null;

  function say(text) {
    node.textContent = text;
    node.hidden = !text;
    root.classList.toggle("wb-gone", text === WB_GONE);
    follow();
  }

  /** Keep the notice at the top of the part of `root` that is in sight. */
  function follow() {
    if (node.hidden) return;
    const edge = el.closest(".jp-WindowedPanel-outer")?.getBoundingClientRect().top ?? 0;
    const { top, height } = root.getBoundingClientRect();
    node.style.top = `${Math.max(0, Math.min(edge - top, height - 2 * node.offsetHeight))}px`;
  }

  function check() {
    clearTimeout(timer);
    timer = null;
    say(el.closest(".jupyter-widgets-disconnected") ? WB_GONE : "");
  }

  function ask() {
    if (timer !== null || node.textContent === WB_GONE) return;
    timer = setTimeout(() => say(WB_SILENT), WB_PATIENCE_MS);
    model.send({ action: "ping" });
  }

  wbKeepKeys(root);
  for (const event of ["input", "click", "keyup"]) root.addEventListener(event, ask, true);
  model.on("msg:custom", check);
  model.on("comm_live_update", () => setTimeout(check));
  document.addEventListener("scroll", follow, { capture: true, passive: true });
  check();
  return node;
}
