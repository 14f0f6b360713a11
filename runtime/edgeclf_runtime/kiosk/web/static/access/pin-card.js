// Sets, changes and removes the manager's PIN.

import { createElement, requestJson, setText, withErrorToast } from "../common.js";
import { createButton, createHint, createRow } from "../setup/cards.js";
import { startPolling } from "../tasks.js";
import { promptForDigits } from "./keypad.js";
import { accessEvents, promptForNewPin, showRecoveryCode } from "./unlock.js";

const POLL_MILLISECONDS = 10000;
const announceChange = () => accessEvents.dispatchEvent(new Event("change"));

async function setFirstPin() {
  const pin = await promptForNewPin();
  if (pin === null) return;
  const { recovery_code } = await requestJson("/api/pin", { pin });
  announceChange();
  await showRecoveryCode(recovery_code);
}

async function changePin() {
  const current_pin = await promptForDigits({ title: "Current PIN", submit: (pin) => requestJson("/api/unlock", { pin }).then(() => pin) });
  const pin = current_pin && (await promptForNewPin());
  if (pin) await showRecoveryCode((await requestJson("/api/pin", { pin, current_pin })).recovery_code);
}

async function removePin() {
  await promptForDigits({
    title: "Current PIN",
    hint: "With no PIN, anyone at the kiosk or on a joined phone can change or delete anything.",
    submit: (current_pin) => requestJson("/api/pin/remove", { current_pin }),
  });
  announceChange();
}

export function mountPinCard(element) {
  const status = createElement("p", { role: "status" });
  const setButton = createButton("Set a PIN", withErrorToast(setFirstPin), { className: "primary", hidden: true });
  const changeButton = createButton("Change the PIN", withErrorToast(changePin), { hidden: true });
  const removeButton = createButton("Remove the PIN", withErrorToast(removePin), { hidden: true });
  element.append(status, createHint("With a PIN, volunteers can only sort. The other pages lock after 5 minutes without use."), createRow(setButton, changeButton, removeButton));

  async function refreshCard() {
    const { has_pin } = await requestJson("/api/access");
    setText(status, has_pin ? "A PIN is set." : "No PIN is set, so anyone can use every page.");
    setButton.hidden = has_pin;
    changeButton.hidden = removeButton.hidden = !has_pin;
  }
  accessEvents.addEventListener("change", withErrorToast(refreshCard));
  startPolling(refreshCard, POLL_MILLISECONDS);
}
