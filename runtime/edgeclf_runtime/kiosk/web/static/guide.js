// The setup guide: Setup's editors, one at a time.

import { mountDailyBackupCard } from "./access/daily-backup-card.js";
import { mountPinCard } from "./access/pin-card.js";
import { $, requestJson, withErrorToast } from "./common.js";
import { mountTrial } from "./guide-trial.js";
import { mountBinEditor } from "./setup/bins.js";
import { mountCameraChooser } from "./setup/camera-chooser.js";
import { refreshLayout } from "./setup/layout.js";
import { mountModelChooser } from "./setup/model-chooser.js";
import { mountTableEditor } from "./setup/table.js";
import { retryUntilSuccess } from "./tasks.js";

// Each fills its section when that is first shown, and may return an editor with `save()`.
const MOUNT_BY_STEP = {
  camera: (section) => mountCameraChooser(section.lastElementChild),
  table: (section) => mountTableEditor(section.lastElementChild),
  classes: (section) => mountModelChooser(section.lastElementChild),
  bins: (section) => mountBinEditor(section.lastElementChild),
  trial: mountTrial,
  protection() {
    mountPinCard($("#pin"));
    mountDailyBackupCard($("#daily-backup"));
  },
};
const STEPS = Object.keys(MOUNT_BY_STEP);
const editorByStep = new Map();
let stepIndex = 0;

const saveStep = (step) => requestJson("/api/guide", { step }, { method: "PUT" });

function showStep(index) {
  stepIndex = index;
  const step = STEPS[index];
  for (const section of document.querySelectorAll("[data-step]")) section.hidden = section.dataset.step !== step;
  const section = $(`[data-step="${step}"]`);
  if (!editorByStep.has(step)) editorByStep.set(step, MOUNT_BY_STEP[step](section));
  history.replaceState(null, "", `#step-${step}`);
  $("#position").textContent = `Step ${index + 1} of ${STEPS.length}`;
  $("#back").disabled = index === 0;
  Object.assign($("#next"), { disabled: false, textContent: index === STEPS.length - 1 ? "Start sorting" : "Next" });
  scrollTo(0, 0);
  section.querySelector("h2").focus({ preventScroll: true });
}

async function openStep(index) {
  await Promise.all([saveStep(STEPS[index]), refreshLayout()]);
  showStep(index);
}

async function leaveGuide() {
  await saveStep(null);
  location.assign("/");
}

$("#next").onclick = withErrorToast(async () => {
  await editorByStep.get(STEPS[stepIndex])?.save();
  await (stepIndex === STEPS.length - 1 ? leaveGuide() : openStep(stepIndex + 1));
});
$("#back").onclick = withErrorToast(() => openStep(stepIndex - 1));
$("#skip").onclick = withErrorToast(leaveGuide);

retryUntilSuccess(async () => {
  const step = location.hash.replace("#step-", "") || (await requestJson("/api/guide")).step;
  await openStep(Math.max(0, STEPS.indexOf(step)));
});
