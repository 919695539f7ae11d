// What ipywidgets cannot do for the explorer: clicks on charts, typed numbers, hovering, and
// marking a panel as out of date at once, also while the kernel is busy with a cell.

const STILL_AFTER_MS = 400;
const DIM_AFTER_MS = 80;
const HASTEN_MS = 100;
const RESIZE_AFTER_MS = 100;

function controlName(element) {
  return element.closest(".widget-slider").className.match(/\bclx-(step|(?:global|local|pick)-\S+)/)?.[1];
}

// The same text as Inputs.stamp gives for the setting that a panel was drawn for.
function stamp(root) {
  const parts = root.querySelectorAll(".clx-controls :is(.widget-readout, select, [type=checkbox])");
  const read = (part) =>
    part.type === "checkbox" ? part.checked : (part.selectedOptions?.[0] ?? part).textContent;
  return [...parts].map(read).join("|").replace(/\s/g, "");
}

function markStalePanels(root, current) {
  const step = root.querySelector(".clx-scrubber .widget-readout")?.textContent.replace(/\D/g, "");
  for (const panel of root.querySelectorAll("[data-choice]")) {
    const isOtherStep = Boolean(panel.dataset.step) && panel.dataset.step !== step;
    const isStale = panel.dataset.choice !== current || isOtherStep;
    if (isStale === panel.classList.contains("clx-stale")) continue;
    panel.classList.toggle("clx-stale", isStale);
    panel.classList.remove("clx-dimmed");
    // Most moves are answered sooner, and dimming would cost them a flicker and a repaint.
    const dim = () => panel.classList.toggle("clx-dimmed", panel.classList.contains("clx-stale"));
    if (isStale) setTimeout(dim, DIM_AFTER_MS);
  }
}

function labelSliders(root) {
  for (const slider of root.querySelectorAll(".widget-slider")) {
    const [label, handle, readout] = [".widget-label", ".noUi-handle", ".widget-readout"].map(
      (selector) => slider.querySelector(selector),
    );
    if (!label || !handle || !readout) continue;
    handle.setAttribute("aria-label", label.textContent);
    handle.setAttribute("aria-valuetext", readout.textContent);
    readout.setAttribute("role", "textbox");
    readout.setAttribute("aria-label", `${label.textContent}, as a number`);
    readout.title = "Type any number, then press Enter";
  }
}

function takeTypedNumbers(root, enter, signal) {
  const readoutOf = (event) => event.target.closest?.(".widget-readout");
  let editing = null;
  const finish = (isWanted) => {
    if (!editing) return;
    const { readout, before } = editing;
    const text = readout.textContent.trim();
    editing = null;
    // The kernel puts the number there if it takes it.
    readout.textContent = before;
    if (isWanted && text) enter({ [controlName(readout)]: text });
  };
  const listen = (type, action) =>
    root.addEventListener(type, (event) => readoutOf(event) && action(event, readoutOf(event)), {
      signal,
      capture: true,
    });
  listen("focusin", (_, readout) => getSelection().selectAllChildren(readout));
  listen("beforeinput", (_, readout) => (editing ??= { readout, before: readout.textContent }));
  listen("focusout", () => finish(true));
  listen("keydown", (event, readout) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    event.stopPropagation();
    finish(event.key === "Enter");
    readout.closest(".widget-slider").querySelector(".noUi-handle").focus();
  });
}

// A slider with another number of stops is made anew, which would drop the keyboard's focus.
function keepFocusOnSliders(root, signal) {
  let focused = null;
  const note = ({ target }) => {
    if (root.contains(target) && target.matches(".noUi-handle")) {
      focused = { handle: target, name: controlName(target) };
    } else if (focused?.handle.isConnected) focused = null;
  };
  document.addEventListener("focusin", note, { signal });
  return () => {
    if (!focused || focused.handle.isConnected) return;
    root.querySelector(`.clx-${CSS.escape(focused.name)} .noUi-handle`)?.focus({ preventScroll: true });
  };
}

function describeWorkItem(box, event) {
  const range = JSON.parse(box.ownerSVGElement.querySelector("[data-range]").dataset.range);
  const frame = box.getBoundingClientRect();
  const within = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  const place = box.dataset.group.split(" ").map(Number);
  const group = range.local.map((_, d) => place[d] ?? 0);
  const local = range.local.map((n, d) => Math.max(0, Math.min(n - 1, Math.floor((within[d] ?? 0) * n))));
  const count = local.map((id, d) => group[d] * range.local[d] + id);
  const ids = (values) => (values.length > 1 ? `(${values.join(", ")})` : values[0]);
  const isBeyond = count.some((id, d) => id >= range.size[d]);
  const remark = isBeyond ? (range.padded ? ": padding" : ": missing") : "";
  const global = count.map((id, d) => id + range.offset[d]);
  return `global id ${ids(global)}, local id ${ids(local)}, group id ${ids(group)}${remark}`;
}

function explainHovering(root, signal) {
  const tip = Object.assign(document.createElement("div"), { className: "clx-tip", hidden: true });
  root.append(tip);
  signal.addEventListener("abort", () => tip.remove());
  const follow = (event) => {
    const box = event.target.closest?.("[data-group]");
    tip.hidden = !box;
    if (!box) return;
    tip.textContent = describeWorkItem(box, event);
    const frame = root.getBoundingClientRect();
    const left = Math.min(event.clientX - frame.left + 12, frame.width - tip.offsetWidth - 8);
    Object.assign(tip.style, { left: `${left}px`, top: `${event.clientY - frame.top + 16}px` });
  };
  root.addEventListener("pointermove", follow, { signal });
  root.addEventListener("pointerleave", () => (tip.hidden = true), { signal });
}

function reportRoom(root, model, signal) {
  let timer;
  const report = () => {
    // A cell that is scrolled away has no size. The controls have the pictures' columns.
    if (signal.aborted || !root.offsetWidth || root.matches(".jupyter-widgets-disconnected")) return;
    const columns = getComputedStyle(root.querySelector(".clx-controls")).gridTemplateColumns;
    model.set("column", Math.floor(parseFloat(columns)));
    model.save_changes();
  };
  const observer = new ResizeObserver(() => {
    clearTimeout(timer);
    timer = setTimeout(report, RESIZE_AFTER_MS);
  });
  observer.observe(root);
  signal.addEventListener("abort", () => observer.disconnect());
}

// Jupyter's server holds a small message back until the last is acknowledged (Nagle's algorithm),
// which the browser's side puts off for 40 ms unless it has something to send. So, it sends.
function hastenReplies(model, signal) {
  let kernel, timer, until = 0, statuses = 0;
  const acknowledge = (_, message) => {
    // Each of these messages brings two of status, which must not bring more.
    if (message.header.msg_type === "status" && statuses++) return;
    timer ??= setTimeout(() => {
      timer = null;
      if (performance.now() < until) model.send({});
    });
  };
  const leave = () => kernel?.iopubMessage.disconnect(acknowledge);
  signal.addEventListener("abort", leave);
  return () => {
    [until, statuses] = [performance.now() + HASTEN_MS, 0];
    leave();
    kernel = model.widget_manager?.kernel;
    kernel?.iopubMessage.connect(acknowledge);
  };
}

// After a reload JupyterLab no longer applies the kernel's updates to the saved picture.
function keepStillUpToDate(model, signal) {
  function* stills() {
    for (const cell of model.widget_manager?.context?.model?.cells ?? []) {
      for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
        const mark = cell.outputs.get(index).metadata.clexplore;
        if (mark && mark.name === model.get("still").name) yield [cell.outputs, index, mark.version];
      }
    }
  }
  let timer;
  const compare = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const isBehind = [...stills()].some(([, , version]) => version < model.get("still").version);
      if (isBehind && !signal.aborted) model.send({ wants: "still" });
    }, STILL_AFTER_MS);
  };
  model.on("change:still", compare);
  model.on("msg:custom", (output) => {
    for (const [outputs, index] of [...stills()]) {
      outputs.set(index, { output_type: "display_data", ...output });
    }
  });
  compare();
}

function attach(root, model, signal) {
  const hasten = hastenReplies(model, signal);
  const enter = (texts) => {
    hasten();
    model.send({ texts });
  };
  takeTypedNumbers(root, enter, signal);
  const restoreFocus = keepFocusOnSliders(root, signal);
  let last = stamp(root);
  const refresh = () => {
    const current = stamp(root);
    if (current !== last) hasten();
    last = current;
    markStalePanels(root, current);
    labelSliders(root);
    restoreFocus();
  };
  const observer = new MutationObserver(refresh);
  observer.observe(root, { subtree: true, childList: true, characterData: true });
  signal.addEventListener("abort", () => observer.disconnect());
  root.addEventListener("change", refresh, { signal });
  // On the press, since a chart that is filling in may be drawn anew before the release.
  const press = (event) => {
    const target = event.target.closest("[data-move]");
    if (target && event.button === 0) enter(JSON.parse(target.dataset.move));
  };
  root.addEventListener("pointerdown", press, { signal });
  explainHovering(root, signal);
  reportRoom(root, model, signal);
  keepStillUpToDate(model, signal);
  refresh();
  root.dataset.ready = "";
}

function render({ model, el }) {
  const controller = new AbortController();
  // The view is made before it is put into the explorer's box.
  const attachOnceInside = (tries) => {
    const root = el.closest(".clx-explorer");
    if (controller.signal.aborted) return;
    if (root) attach(root, model, controller.signal);
    else if (tries) setTimeout(attachOnceInside, 50, tries - 1);
  };
  attachOnceInside(600);
  return () => controller.abort();
}

export default { render };
