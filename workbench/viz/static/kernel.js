/* global wbElement */

const WB_PATIENCE_MS = 4000;
const WB_GONE = "The kernel has restarted or stopped, so this explorer no longer works. Run its cell again.";
const WB_SILENT = "No answer from the kernel yet. If it has restarted or stopped, run this cell again.";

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

  // Or JupyterLab takes the keys: an arrow would move to another cell, and "d d" delete this one.
  root.dataset.lmSuppressShortcuts = "true";
  for (const event of ["input", "click", "keyup"]) root.addEventListener(event, ask, true);
  model.on("msg:custom", check);
  model.on("comm_live_update", () => setTimeout(check));
  check();
  return node;
}
