// The Teach page: retraining, new classes, and the model's versions.

import { mountClassForm } from "./class-form.js";
import { $, requestJson, formatCount, formatTime, createElement, showToast, withErrorToast } from "./common.js";
import { retryUntilSuccess } from "./tasks.js";

const createEntry = (text, details, control = null) => createElement("li", {}, createElement("p", {}, text, createElement("small", {}, details)), control);

function createVersionRow({ id, name, time, description }, index) {
  const rollBack = withErrorToast(async () => {
    await requestJson(`/api/rollback?${new URLSearchParams({ to: id })}`, {});
    showToast("The earlier version is in use.");
    await loadStatus();
  });
  const control = index ? createElement("button", { onclick: rollBack }, "Go back to this") : createElement("strong", {}, "In use");
  return createEntry(description ?? (id === "no model" ? "No model" : `${name}, as it came`), time ? formatTime(time) : "", control);
}

function createMissingRow([name, count], classes) {
  const title = classes.find((entry) => entry.name === name)?.title ?? name;
  return createEntry(title, count ? `needs ${formatCount(count, "more label")}` : "has enough labels for retraining");
}

async function loadStatus() {
  const [status, classes] = await Promise.all([requestJson("/api/learning"), requestJson("/api/classes")]);
  $("#progress").textContent = status.can_retrain
    ? `${formatCount(status.new_labels, "new label")}. From ${status.labels_for_retraining}, the kiosk retrains by itself while the table is quiet. It keeps a new version only if that is no worse.`
    : "This kiosk has no model that it can retrain. Choose garments or general on Setup.";
  $("#retrain").disabled = !status.can_retrain;
  $("#result").textContent = status.last_reason ?? "";
  $("#missing").replaceChildren(...Object.entries(status.can_retrain ? status.missing_labels : {}).map((entry) => createMissingRow(entry, classes)));
  $("#versions").replaceChildren(...status.versions.map(createVersionRow));
}

$("#retrain").onclick = withErrorToast(async () => {
  $("#result").textContent = "Retraining. Sorting goes on…";
  const { reason } = await requestJson("/api/retrain", {}).catch((error) => ({ reason: error.message }));
  await loadStatus().finally(() => ($("#result").textContent = reason));
});

mountClassForm($("#add-class"), loadStatus);
retryUntilSuccess(loadStatus);
