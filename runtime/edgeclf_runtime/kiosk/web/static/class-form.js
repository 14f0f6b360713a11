// The form that adds a class, on Setup, Review, Teach and in the guide.

import { createElement, requestJson, withErrorToast } from "./common.js";

/** Adds the class, or ticks it if it is already listed. Returns a message. */
async function addClass(text) {
  const classes = await requestJson("/api/class-selection");
  const listed = classes.find(({ name, title }) => [name, title].some((other) => other.toLowerCase() === text.toLowerCase()));
  if (listed) {
    await requestJson("/api/class-selection", { selected: { [listed.name]: true } }, { method: "PATCH" });
    return `${listed.title} is ${listed.selected ? "already one of the classes" : "ticked now"}.`;
  }
  const { message } = await requestJson("/api/classes/add", { name: text });
  const [{ request }, newClasses] = await Promise.all([requestJson("/api/model/choice"), requestJson("/api/classes")]);
  const outcome = request?.model === "general" ? `general will know ${text} when it is ready.` : message;
  const hasNoBin = newClasses.some(({ name, bin }) => bin === null && classes.every((other) => other.name !== name));
  return hasNoBin ? `${outcome} It shows “Ask” until you give it a bin on Setup.` : outcome;
}

/** Calls `onChange` after a class is added. `save()` adds a name that was typed but not submitted. */
export function mountClassForm(element, onChange) {
  const input = createElement("input", { required: true, maxLength: 100, autocomplete: "off" });
  const label = createElement("label", {}, "Another class, such as “wellington boots”", input);
  const form = createElement("form", { className: "row inline-form" }, label, createElement("button", {}, "Add"));
  const status = createElement("p", { id: "add-result", role: "status" });

  async function save() {
    const text = input.value.trim();
    if (!text) return;
    status.textContent = `Adding ${text}…`;
    try {
      status.textContent = await addClass(text);
    } catch (error) {
      status.textContent = "";
      throw error;
    }
    if (input.value.trim() === text) form.reset();
    await onChange();
  }

  form.onsubmit = withErrorToast(save);
  element.append(form, status);
  return { save };
}
