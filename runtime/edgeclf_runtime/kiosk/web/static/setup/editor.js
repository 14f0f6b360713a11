// A form that edits part of the layout, and saves only the fields that were edited.

import { confirmAction, createElement, requestJson, showToast, withErrorToast } from "../common.js";
import { Draft } from "./draft.js";
import { enqueueTask, onLayout } from "./layout.js";

/** Returns a control that writes `field` of `draft`. `parse` converts the control to the field's value. */
export function createControl(tag, draft, field, properties, parse = (control) => control.value) {
  const control = createElement(tag, properties);
  control.dataset.field = field;
  control.addEventListener("input", () => draft.set(field, parse(control)));
  return control;
}

/**
 * `readFields(layout)` gives the saved values as pairs. `render(draft, layout, redraw)` gives the form's nodes.
 * `send(draft, layout)` saves. `describeField(field, layout)` names a field that was also changed elsewhere.
 */
export function mountEditor(element, { saveText, readFields, render, send, describeField }) {
  const draft = new Draft();
  let layout = null;
  const content = createElement("div", { className: "stack" }, createElement("p", { className: "hint" }, "Loading…"));
  const discardButton = createElement("button", { type: "button", hidden: true }, "Discard changes");
  const saveButton = createElement("button", { className: "primary" }, saveText);
  const form = createElement("form", { className: "stack" }, content, createElement("div", { className: "row actions" }, saveButton, discardButton));
  const updateButtons = () => (discardButton.hidden = !draft.hasEdits);

  function redraw(focusedField = content.contains(document.activeElement) && document.activeElement.dataset.field) {
    const { selectionStart, selectionEnd } = document.activeElement;
    content.replaceChildren(...render(draft, layout, redraw));
    const control = focusedField && content.querySelector(`[data-field="${CSS.escape(focusedField)}"]`);
    if (control) control.focus();
    if (control?.type === "text") control.setSelectionRange(selectionStart, selectionEnd);
    updateButtons();
  }

  async function resolveConflicts() {
    const fields = draft.listConflicts();
    if (!fields.length) return;
    const descriptions = [...new Set(fields.map((field) => describeField(field, layout)))].join(", ");
    const question = createElement("p", {}, `This was changed elsewhere while you were editing: ${descriptions}.`);
    if (await confirmAction("Replace with mine", question)) return;
    draft.discard(fields);
    redraw();
    throw new Error("Not saved. The newer change is now shown.");
  }

  async function saveEdits(loadLayout) {
    if (!draft.hasEdits) return;
    if (!form.reportValidity()) throw new Error("Not saved. Correct the marked field.");
    await loadLayout();
    await resolveConflicts();
    const edits = draft.getEdits();
    await send(draft, layout);
    draft.commit(edits);
    await loadLayout();
    redraw();
  }

  const save = () => enqueueTask(saveEdits);
  form.oninput = updateButtons;
  form.onsubmit = withErrorToast(async () => {
    await save();
    showToast("Saved.");
  });
  discardButton.onclick = () => {
    draft.discard();
    redraw();
    saveButton.focus();
  };
  addEventListener("beforeunload", (event) => draft.hasEdits && event.preventDefault());
  element.append(form);
  onLayout((newLayout) => {
    const isChanged = newLayout.revision !== layout?.revision;
    layout = newLayout;
    draft.rebase(new Map(readFields(layout)));
    if (isChanged) redraw();
  });
  return { save, hasEdits: () => draft.hasEdits };
}

/** An editor of keys of /api/settings. `descriptionByField` has one entry for each. */
export function mountSettingsEditor(element, { saveText, descriptionByField, render }) {
  return mountEditor(element, {
    saveText,
    readFields: ({ settings }) => Object.keys(descriptionByField).map((field) => [field, settings[field]]),
    render,
    send: (draft, { revision }) => requestJson(`/api/settings?revision=${revision}`, Object.fromEntries(draft.getEdits()), { method: "PATCH" }),
    describeField: (field) => descriptionByField[field],
  });
}
