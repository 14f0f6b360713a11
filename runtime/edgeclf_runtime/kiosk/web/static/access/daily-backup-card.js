// Chooses where the daily backup goes, and shows whether it works.

import { confirmAction, createElement, formatTime, requestJson, withErrorToast } from "../common.js";
import { createButton, createHint, createRow } from "../setup/cards.js";
import { skipUnchanged, startPolling } from "../tasks.js";
import { pickDirectory } from "./directory-picker.js";

const POLL_MILLISECONDS = 2000;

function describeProgress({ directory, last_success, is_running }) {
  if (!directory) return "The daily backup is off.";
  const lastBackup = last_success ? `The last backup worked on ${formatTime(last_success)}.` : "No backup has worked yet.";
  return is_running ? `Backing up now. ${last_success ? lastBackup : ""}` : lastBackup;
}

export function mountDailyBackupCard(element) {
  const status = createElement("p", { role: "status" });
  const failure = createElement("p", { role: "alert", className: "path" });
  const destination = createElement("p", { className: "hint path" });
  const chooseButton = createButton("Choose a drive or folder", withErrorToast(() => pickDirectory(saveDirectory)));
  const runButton = createButton("Back up now", withErrorToast(startBackup), { hidden: true });
  const offButton = createButton("Turn off", withErrorToast(disableBackups), { hidden: true });
  element.append(status, failure, destination, createHint("One backup a day, while sorting goes on. The last 7 are kept. A USB stick also survives a failure of this computer."), createRow(chooseButton, runButton, offButton));

  const renderCard = skipUnchanged((state) => {
    status.textContent = describeProgress(state);
    failure.textContent = state.error ? `${state.is_stale ? "There is no recent backup." : "The latest attempt failed."} ${state.error}` : "";
    failure.classList.toggle("warning", Boolean(state.error));
    destination.textContent = state.directory ? `Backups go to ${state.directory}` : "";
    chooseButton.className = state.directory ? "" : "primary";
    runButton.hidden = offButton.hidden = !state.directory;
  });

  async function saveDirectory(directory) {
    renderCard(await requestJson("/api/daily-backup", { directory }));
  }

  async function startBackup() {
    renderCard(await requestJson("/api/daily-backup/run", {}));
  }

  async function disableBackups() {
    if (await confirmAction("Turn off", createElement("p", {}, "Turn off the daily backup? The backups made so far stay."))) await saveDirectory(null);
  }

  startPolling(async () => renderCard(await requestJson("/api/daily-backup")), POLL_MILLISECONDS);
}
