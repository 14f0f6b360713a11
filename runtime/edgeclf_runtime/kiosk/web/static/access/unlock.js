// The dialogs that ask for the PIN, choose a new one, and replace a forgotten one.

import { createElement, requestJson } from "../common.js";
import { createDialog, showDialog } from "./dialog.js";
import { promptForDigits } from "./keypad.js";

const FORGOTTEN = Symbol();
const RECOVERY_CODE_DIGITS = 12;

/** Dispatches "change" after this page has unlocked, or has set or removed the PIN. */
export const accessEvents = new EventTarget();

/** Resolves to a PIN that was entered twice, or to null. */
export async function promptForNewPin() {
  const pin = await promptForDigits({
    title: "New PIN",
    hint: "4 to 12 digits.",
    submit(digits) {
      if (digits.length < 4) throw new Error("A PIN has at least 4 digits.");
      return digits;
    },
  });
  if (pin === null) return null;
  return promptForDigits({
    title: "New PIN again",
    submit(digits) {
      if (digits !== pin) throw new Error("That is not the same PIN. Try again, or cancel.");
      return digits;
    },
  });
}

export function showRecoveryCode(code) {
  const title = "Write down the recovery code";
  const form = createElement(
    "form",
    { method: "dialog" },
    createElement("h2", {}, title),
    createElement("p", { className: "code" }, code.match(/.{4}/g).join(" ")),
    createElement("p", {}, "It replaces a forgotten PIN. Keep it away from the kiosk. It is not shown again, and any earlier code has stopped working."),
    createElement("button", { className: "primary" }, "I have written it down"),
  );
  return showDialog(createDialog(title, "", form));
}

async function recoverPin() {
  let pin = null;
  const result = await promptForDigits({
    title: "Recovery code",
    hint: "The 12 digits shown when the PIN was set. Without them, remove kiosk.pin.json from the kiosk’s data folder.",
    isMasked: false,
    async submit(digits) {
      if (digits.length !== RECOVERY_CODE_DIGITS) throw new Error("The recovery code has 12 digits.");
      pin ??= await promptForNewPin();
      return pin && requestJson("/api/pin/recover", { recovery_code: digits, pin });
    },
  });
  if (result) await showRecoveryCode(result.recovery_code);
  return result !== null;
}

async function submitPin(pin) {
  // The PIN may have been removed since this dialog opened.
  if ((await requestJson("/api/access")).has_pin) await requestJson("/api/unlock", { pin });
  return true;
}

async function promptUntilUnlocked() {
  document.documentElement.classList.add("locked");
  while (true) {
    const result = await promptForDigits({
      title: "Manager’s PIN",
      cancelText: "Back to sorting",
      alternative: { text: "Forgot the PIN", result: FORGOTTEN },
      submit: submitPin,
    });
    if (result === null) {
      location.assign("/");
      await new Promise(() => {});
    }
    if (result === true || (await recoverPin())) break;
  }
  document.documentElement.classList.remove("locked");
  accessEvents.dispatchEvent(new Event("change"));
}

let pendingUnlock = null;

/** Hides the page, with its unsaved edits, until the PIN is entered. Concurrent callers share one dialog. */
export function requestUnlock() {
  pendingUnlock ??= promptUntilUnlocked().finally(() => (pendingUnlock = null));
  return pendingUnlock;
}
