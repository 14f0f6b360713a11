// The Lock button. On a manager's page this also reports activity, and asks for the PIN after the timeout.

import { $, createElement, requestJson, withErrorToast } from "../common.js";
import { startPolling } from "../tasks.js";
import { accessEvents, requestUnlock } from "./unlock.js";

const POLL_MILLISECONDS = 5000;
const isManagerPage = location.pathname !== "/";
let hasActivity = isManagerPage;

async function lockBrowser() {
  await requestJson("/api/lock", {});
  lockButton.hidden = true;
  if (isManagerPage) location.assign("/");
}

const lockButton = createElement("button", { id: "lock", type: "button", hidden: true, onclick: withErrorToast(lockBrowser) }, "Lock");
$("nav")?.append(lockButton);

async function refreshAccess() {
  const { has_pin, is_manager } = await requestJson("/api/access");
  lockButton.hidden = !(has_pin && is_manager);
  if (!isManagerPage) return;
  if (!is_manager) {
    await requestUnlock();
  } else if (has_pin && hasActivity) {
    hasActivity = false;
    await requestJson("/api/activity", {});
  }
}

for (const type of ["pointerdown", "keydown", "wheel"]) addEventListener(type, () => (hasActivity = true), { capture: true, passive: true });
accessEvents.addEventListener("change", withErrorToast(refreshAccess));
addEventListener("pageshow", (event) => event.persisted && withErrorToast(refreshAccess)());
startPolling(refreshAccess, POLL_MILLISECONDS);
