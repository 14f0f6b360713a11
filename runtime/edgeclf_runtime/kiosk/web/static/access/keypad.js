// A dialog that reads digits, by touch or from a keyboard.

import { createElement } from "../common.js";
import { createDialog, showDialog } from "./dialog.js";

const MAX_DIGITS = 12;

/** The focus stays in the field, so that a person can mix taps with typing. */
const keepFocus = (event) => event.preventDefault();

/**
 * Resolves to the result of `submit(digits)`, or to null if cancelled. If `submit` throws, the dialog shows
 * the error and stays open. `alternative` is an extra button, {text, result}.
 */
export async function promptForDigits({ title, hint = "", cancelText = "Cancel", alternative, isMasked = true, submit = (digits) => digits }) {
  let result = null;
  let isSubmitting = false;
  // Not type="password": the browser would offer to save the PIN, and then fill it in for anyone.
  const input = createElement("input", { ariaLabel: title, className: isMasked ? "masked" : "", inputMode: "none", autocomplete: "off", autofocus: true });
  const message = createElement("p", { role: "alert", className: "failed" });
  const setDigits = (text) => (input.value = text.replace(/\D/g, "").slice(0, MAX_DIGITS));
  input.oninput = () => setDigits(input.value);

  function createKey(text, properties) {
    const key = createElement("button", { type: "button", onmousedown: keepFocus, ...properties }, text);
    key.dataset.repeatable = "";
    return key;
  }
  const createDigitKey = (digit) => createKey(digit, { onclick: () => setDigits(input.value + digit) });
  const keys = [
    ...[..."123456789"].map(createDigitKey),
    createKey("←", { ariaLabel: "Delete a digit", onclick: () => setDigits(input.value.slice(0, -1)) }),
    createDigitKey("0"),
    createElement("button", { className: "primary", onmousedown: keepFocus }, "OK"),
  ];

  function closeWith(value) {
    result = value;
    dialog.close();
  }
  async function submitDigits(event) {
    event.preventDefault();
    if (isSubmitting || !input.value) return;
    isSubmitting = true;
    const digits = input.value;
    input.value = message.textContent = "";
    try {
      closeWith(await submit(digits));
    } catch (error) {
      message.textContent = error.message;
    }
    isSubmitting = false;
  }

  const createExit = (text, value) => createElement("button", { type: "button", onclick: () => closeWith(value) }, text);
  const form = createElement(
    "form",
    { onsubmit: submitDigits },
    createElement("div", { className: "prompt" }, createElement("h2", {}, title), createElement("p", { className: "hint" }, hint), input, message),
    createElement("div", { className: "keys" }, ...keys),
    createElement("div", { className: "exits" }, createExit(cancelText, null), alternative ? createExit(alternative.text, alternative.result) : null),
  );
  const dialog = createDialog(title, "keypad", form);
  await showDialog(dialog);
  return result;
}
