// A dialog that browses the kiosk's drives and directories.

import { createElement, requestJson } from "../common.js";
import { createButton, createRow } from "../setup/cards.js";
import { skipUnchanged } from "../tasks.js";
import { createDialog, showDialog } from "./dialog.js";

const DRIVE_POLL_MILLISECONDS = 2000;

/** Calls `submit(path)` with the choice. If that throws, the dialog shows the error and stays open. */
export async function pickDirectory(submit) {
  const title = "Where should backups go?";
  const input = createElement("input", { required: true, autocomplete: "off", spellcheck: false });
  const driveRow = createRow();
  const list = createElement("div", { className: "directories", role: "group", ariaLabel: "Folders" });
  const message = createElement("p", { role: "alert", className: "failed" });

  async function runWithMessage(task) {
    message.textContent = "";
    await task().catch((error) => (message.textContent = error.message));
  }

  async function openDirectory(path) {
    const listing = await requestJson(`/api/directories?${new URLSearchParams({ path })}`);
    const hadFocus = list.contains(document.activeElement);
    const entries = listing.parent ? [{ name: "↑ Up", path: listing.parent }, ...listing.subdirectories] : listing.subdirectories;
    input.value = listing.path;
    list.replaceChildren(...entries.map(createEntry));
    if (hadFocus) list.firstChild?.focus();
  }
  const createEntry = ({ name, path }) => createButton(name, () => runWithMessage(() => openDirectory(path)));

  const renderDrives = skipUnchanged(({ drives, home }) => {
    const driveEntries = drives.map(({ name, path }) => createEntry({ name: `Drive ${name}`, path }));
    const hint = drives.length ? "" : createElement("span", { className: "hint" }, "Plug in a USB stick, and it appears here.");
    driveRow.replaceChildren(...driveEntries, createEntry({ name: "This computer", path: home }), hint);
  });
  const refreshDrives = async () => renderDrives(await requestJson("/api/drives"));
  await refreshDrives();

  function submitChoice(event) {
    event.preventDefault();
    runWithMessage(async () => {
      await submit(input.value);
      dialog.close();
    });
  }
  const buttons = createElement("div", { className: "buttons" }, createButton("Cancel", () => dialog.close()), createElement("button", { className: "primary" }, "Use this folder"));
  const form = createElement("form", { onsubmit: submitChoice }, createElement("h2", {}, title), driveRow, list, createElement("label", {}, "Folder", input), message, buttons);
  const dialog = createDialog(title, "picker", form);
  const timer = setInterval(() => refreshDrives().catch(() => {}), DRIVE_POLL_MILLISECONDS);
  await showDialog(dialog);
  clearInterval(timer);
}
