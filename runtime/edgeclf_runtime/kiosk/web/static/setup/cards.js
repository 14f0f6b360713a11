// Parts for Setup's cards. A card is a module that calls `addCard`, and one import in setup.js.

import { $, createElement } from "../common.js";
import { refreshLayout } from "./layout.js";

export function addCard(title, id) {
  const card = createElement("section", { className: "card", id }, createElement("h2", {}, title));
  $("main").append(card);
  return card;
}

export const createRow = (...children) => createElement("div", { className: "row" }, ...children);
export const createHint = (...children) => createElement("p", { className: "hint" }, ...children);
export const createButton = (text, onclick, properties = {}) => createElement("button", { type: "button", onclick, ...properties }, text);

export function createFileButton(text, { id, accept, className = "" }, handleFile) {
  const input = createElement("input", { id, type: "file", accept });
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) handleFile(file);
  };
  return createElement("label", { className: `button ${className}` }, text, input);
}

/** Runs `task`, reloads the layout, and writes the task's result to `output`. An error is written and returned. */
export async function runWithStatus(output, progressText, task) {
  Object.assign(output, { textContent: progressText, className: "hint" });
  try {
    const outcome = await task();
    await refreshLayout();
    Object.assign(output, { textContent: outcome, className: "" });
  } catch (error) {
    Object.assign(output, { textContent: error.message, className: "failed" });
    return error;
  }
}
