// The Undo button. The kiosk keeps the history, and the button shows the step that it would revert.

import { $, createElement, formatCount, requestJson, showToast } from "./common.js";

const TIMEOUT_MILLISECONDS = 60_000;

export function drawUndoStep(step) {
  $("#undo").disabled = !step;
  $("#undo .step").replaceChildren();
  if (!step) return;
  const image = createElement("img", { alt: "", src: step.picture ?? "", onerror: () => image.remove() });
  $("#undo .step").append(...(step.picture ? [image] : []), createElement("small", {}, step.description));
  $("#undo").title = `Undo ${step.description}`;
}

/** The request names `action`, so a repeated or failed request cannot revert another step. */
export async function undoAction(path, action) {
  const { description, skipped } = await requestJson(path, { action }, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
  const exception = skipped ? ` Left ${formatCount(skipped, "item")} unchanged: changed since.` : "";
  showToast(`Took back ${description}.${exception}`, skipped > 0);
}
