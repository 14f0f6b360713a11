// Chooses between the standard models, shows the download, and ticks the classes that the shop sorts.

import { mountClassForm } from "../class-form.js";
import { confirmAction, createElement, requestJson, setText, showToast, withErrorToast } from "../common.js";
import { createQueue, startPolling } from "../tasks.js";
import { onLayout, refreshLayout } from "./layout.js";

const POLL_MILLISECONDS = 1000;
const formatMegabytes = (bytes) => `${Math.round(bytes / 1e6)} MB`;

function describeRequest({ model, phase, error }) {
  return {
    downloading: `Downloading ${model}. You can carry on: sorting works meanwhile.`,
    preparing: `Preparing ${model}, which can take some minutes. You can carry on.`,
    offline: `The download has stopped: check that this computer is on the internet. The kiosk tries again every minute, and keeps what it has. Sorting works meanwhile.`,
    failed: `The change to ${model} failed: ${error}`,
  }[phase];
}

function createModelOption(title, description) {
  const button = createElement("button", { type: "button" });
  const inUse = createElement("p", { className: "in-use", hidden: true }, "✓ In use");
  return { button, inUse, element: createElement("div", { className: "option" }, createElement("b", {}, title), createElement("p", { className: "hint" }, description), inUse, button) };
}

function mountModelOptions(element, onChange) {
  const options = {
    garments: createModelOption("garments", "Ten kinds of clothes. It learns another class from your taps."),
    general: createModelOption("general", "Also bags, books, toys and more. It knows a class as soon as you type it."),
  };
  const message = createElement("p", { role: "status" });
  const details = createElement("small", { className: "hint" });
  const progress = createElement("progress", { ariaLabel: "Download" });
  const amount = createElement("span");
  const retry = createElement("button", { type: "button" }, "Try again");
  const cancel = createElement("button", { type: "button" }, "Cancel");
  const controls = createElement("div", { className: "row", hidden: true }, progress, amount, retry, cancel);
  element.append(createElement("div", { className: "options" }, options.garments.element, options.general.element), message, controls, details);
  let status = null;
  let requestCount = 0;

  function renderStatus() {
    const { active, request, download_bytes: totalBytes, missing_bytes: missingBytes } = status;
    for (const [model, { button, inUse }] of Object.entries(options)) {
      inUse.hidden = model !== active;
      button.hidden = model === active || request !== null;
      button.textContent = model === "general" && missingBytes ? `Download ${formatMegabytes(missingBytes)} and use general` : `Use ${model}`;
    }
    setText(message, request ? describeRequest(request) : "");
    message.className = request?.error ? "failed" : "";
    Object.assign(details, { textContent: request?.error, hidden: request?.phase !== "offline" });
    controls.hidden = request === null;
    retry.hidden = !request?.error;
    progress.hidden = request?.phase === "failed";
    const hasAmount = ["downloading", "offline"].includes(request?.phase);
    amount.textContent = hasAmount ? `${formatMegabytes(totalBytes - missingBytes)} of ${formatMegabytes(totalBytes)}` : "";
    if (hasAmount) progress.value = 1 - missingBytes / totalBytes;
    else progress.removeAttribute("value");
  }

  async function requestStatus(method, body) {
    const requestId = ++requestCount;
    const response = await requestJson("/api/model/choice", body, { method });
    if (requestId !== requestCount) return;
    const previous = status;
    status = response;
    renderStatus();
    if (previous && (previous.active !== status.active || previous.request?.model !== status.request?.model)) await onChange();
  }

  async function chooseModel(model) {
    const { model: modelId, name, previous } = await requestJson("/api/model");
    const isShopsOwn = modelId !== null && (status.active === null || previous !== null);
    const question = createElement("p", {}, `Replace ${name} with ${model}? Your labels and bins stay, and the kiosk learns from the labels again. Teach can go back.`);
    if (!isShopsOwn || (await confirmAction("Replace it", question))) await requestStatus("PUT", { model });
  }

  for (const [model, { button }] of Object.entries(options)) button.onclick = withErrorToast(() => chooseModel(model));
  retry.onclick = withErrorToast(() => requestStatus("PUT", { model: status.request.model }));
  cancel.onclick = withErrorToast(() => requestStatus("DELETE"));
  startPolling(() => requestStatus("GET").catch((error) => setText(message, error.message)), POLL_MILLISECONDS, () => !document.hidden);
}

/** `save()` adds the typed name, and registers every ticked class, so that it can have a bin before its model arrives. */
export function mountModelChooser(element) {
  const checkboxes = createElement("div", { className: "checkboxes" });
  mountModelOptions(element, refreshLayout);
  element.append(createElement("fieldset", { className: "selection" }, createElement("legend", {}, "Tick what you sort. Anything else shows “Not sure”."), checkboxes));
  const classForm = mountClassForm(element, refreshLayout);
  const enqueue = createQueue();
  let classes = [];
  let pendingCount = 0;

  function renderClasses() {
    const focusedName = checkboxes.contains(document.activeElement) ? document.activeElement.name : null;
    const labels = classes.map(({ name, title, selected }) => {
      const input = createElement("input", { type: "checkbox", name, checked: selected });
      input.onchange = () => saveSelection({ [name]: input.checked }).catch((error) => showToast(error.message, true));
      return createElement("label", {}, input, title);
    });
    // An element that is replaced between a press and its release loses the tap.
    if (labels.map((label) => label.outerHTML).join("") !== checkboxes.innerHTML) checkboxes.replaceChildren(...labels);
    checkboxes.querySelectorAll("input").forEach((input, index) => {
      input.checked = classes[index].selected;
      if (input.name === focusedName) input.focus();
    });
  }

  /** One request at a time, so that quick ticks arrive in order. A failed one is reverted on the page. */
  function enqueueRequest(body, options) {
    pendingCount++;
    return enqueue(async () => (classes = await requestJson("/api/class-selection", body, options))).finally(() => --pendingCount || renderClasses());
  }

  async function saveSelection(selection) {
    await enqueueRequest({ selected: selection }, { method: "PATCH" });
    await refreshLayout();
  }

  onLayout(() => enqueueRequest().catch(() => {})); // The model's status reports a kiosk that is down.
  return {
    async save() {
      await classForm.save();
      await enqueueRequest();
      await saveSelection(Object.fromEntries(classes.filter(({ selected }) => selected).map(({ name }) => [name, true])));
    },
  };
}
