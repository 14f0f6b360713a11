// Which item a tap is for, and sending and undoing it.

import { $, requestJson, withErrorToast, showToast } from "./common.js";
import { createQueue } from "./tasks.js";
import { undoAction } from "./undo.js";

// A tap this soon after a new item appears may refer to that item or to the previous one, so it is dropped.
const REACTION_MILLISECONDS = 350;
// Longer than the kiosk waits for the table to come to rest.
const REQUEST_TIMEOUT_MILLISECONDS = 15_000;
const NO_TARGET = { id: null };

let target = NO_TARGET;
let isBelt = false;
let lastItemId = null;
let reactionTimer = null;
let displayedStep = null;
// The latest tap, until the displayed undo step includes it. The response adds its `action` and `version`.
let pendingTap = null;

const getTapTarget = () => (reactionTimer === null ? target : NO_TARGET);

/** `state` is the response of /api/screen, or null while the kiosk is offline. */
export function updateTapState(state) {
  target = state?.item ?? NO_TARGET;
  isBelt = Boolean(state?.belt);
  if (target !== NO_TARGET && target.id !== lastItemId) {
    lastItemId = target.id;
    clearTimeout(reactionTimer);
    reactionTimer = setTimeout(() => {
      reactionTimer = null;
      markReadiness();
    }, REACTION_MILLISECONDS);
  }
  if (state) displayedStep = state.undo;
  if (pendingTap?.version && (!state || state.version >= pendingTap.version)) pendingTap = null;
  markReadiness();
}

function markReadiness() {
  const isReady = getTapTarget() !== NO_TARGET;
  for (const button of document.querySelectorAll("#classes button, #choices button")) button.ariaDisabled = !isReady;
  $("#undo").disabled = !displayedStep && !pendingTap;
}

// One at a time, so that a tap and its undo cannot overtake each other.
const enqueue = createQueue();
const enqueueTask = (task) => enqueue(withErrorToast(task)).then(markReadiness);

async function sendTap(item, fields, button) {
  if (item.id === null) return showToast(`Not labelled: ${isBelt ? "tap the item’s picture first" : "wait until the item shows, then tap"}.`, true);
  const tap = (pendingTap = {});
  markReadiness();
  button.classList.add("pending");
  await enqueueTask(async () => {
    // This page may be out of date, so the kiosk checks the item against the table.
    const body = { ...fields, only_if_current: true };
    try {
      Object.assign(tap, await requestJson(`/api/items/${item.id}/label`, body, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MILLISECONDS) }));
    } finally {
      if (pendingTap === tap && (!tap.action || tap.action === displayedStep?.action)) pendingTap = null;
    }
    if (item.id !== lastItemId) showToast(`The item before is labelled “${button.firstChild.textContent}”.`);
    else $("#toast").hidden = true; // An earlier "Not labelled" no longer applies.
    dispatchEvent(new CustomEvent("itemtapped", { detail: item.id }));
  });
  button.classList.remove("pending");
}

/** `fields` holds the `label` or the `attributes` that this button sends. The item must be the same at press and release. */
export function makeTappable(button, fields) {
  let targetAtPress = null;
  button.onpointerdown = () => (targetAtPress = getTapTarget());
  button.onkeydown = (event) => {
    if (event.key !== " " && event.key !== "Enter") return;
    if (event.repeat) event.preventDefault();
    else targetAtPress = getTapTarget();
  };
  button.onclick = (event) => {
    const item = getTapTarget();
    // A keyboard shortcut sends a synthetic click, which has no press of its own.
    const hasChanged = event.isTrusted && targetAtPress !== null && targetAtPress.id !== item.id;
    if (event.isTrusted) targetAtPress = null;
    sendTap(hasChanged ? NO_TARGET : item, fields, button);
    if (event.detail > 0) button.blur();
  };
  return button;
}

$("#undo").onclick = withErrorToast(() => {
  const step = pendingTap ?? displayedStep;
  return enqueueTask(async () => {
    if (!step?.action) throw new Error("Nothing was undone: the last tap did not go through.");
    await undoAction("/api/screen/undo", step.action);
  });
});
