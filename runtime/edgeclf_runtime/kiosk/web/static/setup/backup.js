// The card that downloads and restores backups.

import { $, createElement, formatCount, requestJson, withErrorToast } from "../common.js";
import { mountDailyBackupCard } from "../access/daily-backup-card.js";
import { addCard, createButton, createFileButton, createHint, createRow, runWithStatus } from "./cards.js";
import { onLayout } from "./layout.js";

function describeRestore(result) {
  const sentences = [`Restored ${formatCount(result.items, "item")}.`];
  if (result.already_here) sentences.push(`Already here: ${result.already_here}.`);
  if (result.updated) sentences.push(`Updated with a later label or deletion: ${result.updated}.`);
  sentences.push(result.took_setup ? "The backup’s setup is in use." : "This kiosk kept its setup.");
  for (const { label, counted_as: countedAs, items } of result.relabelled) {
    sentences.push(`“${label}” now counts as “${countedAs}” for ${formatCount(items, "item")}.`);
  }
  if (result.relabelled.length) sentences.push("The two kiosks merge or name their classes differently. Separating a merged class gives its items their labels back.");
  if (result.skipped_count) sentences.push(`Not restored: ${result.skipped_count}.`);
  if (result.skipped_count > result.skipped.length) sentences.push(`The first ${result.skipped.length} are listed.`);
  return sentences.join(" ");
}

function clearRestoreOutput() {
  $("#restore-choice").hidden = true;
  $("#backup-result").textContent = "";
  $("#restore-skipped").replaceChildren();
}

async function restoreBackup(file, query) {
  clearRestoreOutput();
  await runWithStatus($("#backup-result"), "Restoring. Sorting goes on…", async () => {
    const result = await requestJson(`/api/restore${query}`, file);
    $("#restore-skipped").replaceChildren(...result.skipped.map((message) => createElement("li", {}, message)));
    return describeRestore(result);
  });
}

async function promptForSetup(file) {
  if (!(await requestJson("/api/setup")).is_set_up) return restoreBackup(file, "");
  clearRestoreOutput();
  $("#restore-question").textContent = `The items in ${file.name} will be added. Which bins, table, classes and model should this kiosk use?`;
  $("#restore-keep").onclick = () => restoreBackup(file, "?setup=keep");
  $("#restore-backup").onclick = () => restoreBackup(file, "?setup=backup");
  $("#restore-choice").hidden = false;
  $("#restore-keep").focus();
}

async function revertSetup() {
  clearRestoreOutput();
  $("#revert-setup").hidden = true;
  const error = await runWithStatus($("#backup-result"), "Going back…", async () => {
    await requestJson("/api/setup/revert", {});
    return "The previous bins, table, classes and model are in use. The restored items stay, under this kiosk’s merges.";
  });
  if (error) $("#revert-setup").hidden = false;
}

mountDailyBackupCard(addCard("Daily backup", "daily-backup"));
addCard("Download or restore", "backup-card").append(
  createHint("The items, labels, pictures, settings and model. ", createElement("code", {}, "edgeclf train"), " reads the file as it is."),
  createRow(
    createElement("a", { id: "backup", className: "button primary", href: "/api/backup", download: "" }, "Download a backup"),
    createFileButton("Restore a backup", { id: "backup-file", accept: ".zip" }, (file) => withErrorToast(() => promptForSetup(file))()),
    createButton("Go back to the previous setup", revertSetup, { id: "revert-setup", hidden: true }),
  ),
  createElement(
    "div",
    { id: "restore-choice", role: "group", ariaLabel: "Which setup to use", hidden: true },
    createElement("p", { id: "restore-question" }),
    createRow(
      createButton("Keep this kiosk’s", null, { id: "restore-keep", className: "primary" }),
      createButton("Use the backup’s", null, { id: "restore-backup" }),
      createButton("Cancel", clearRestoreOutput, { id: "restore-cancel" }),
    ),
  ),
  createElement("p", { id: "backup-result", role: "status" }),
  createElement("ul", { id: "restore-skipped", className: "short failed", ariaLabel: "Not restored", tabIndex: 0 }),
);
onLayout(withErrorToast(async () => ($("#revert-setup").hidden = !(await requestJson("/api/setup")).has_previous)));
