// The Review page's table of classes.

import { $, confirmAction, createElement, requestJson, sortByTitle, withErrorToast } from "./common.js";

/** `runChange` runs a function that returns a message, then shows that and reloads the page's data. */
export function createClassTable(runChange) {
  const changeClass = (change, message) => runChange(() => requestJson("/api/classes", change).then(() => message));

  async function renameClass({ name, title }) {
    const input = createElement("input", { value: name, required: true, maxLength: 100, onfocus: () => input.select() });
    const hint = createElement("p", { className: "hint" }, "Programs receive the name. To change only what the pages call it, edit its ", createElement("a", { href: "/setup#classes" }, "title on Setup"), ".");
    if (!(await confirmAction("Rename", createElement("label", {}, `A new name for “${title}”`, input), hint))) return;
    const to = input.value.trim().normalize();
    if (to === name) return;
    await runChange(async () => {
      await requestJson("/api/classes", { change: "rename", name, to });
      const hasSameTitle = (await requestJson("/api/classes")).some((entry) => entry.name === to && entry.title === title);
      return hasSameTitle ? `Renamed. Its title is still “${title}”.` : "Renamed.";
    });
  }

  async function mergeClass({ name, title }, classes) {
    const options = sortByTitle(classes).filter((other) => other.name !== name).map((other) => new Option(other.title, other.name));
    const select = createElement("select", { required: true }, new Option("Choose a class", ""), ...options);
    if (!(await confirmAction("Merge", createElement("label", {}, `Merge “${title}” into`, select)))) return;
    await changeClass({ change: "merge", name, to: select.value }, "Merged.");
  }

  function createRow(entry, classes) {
    const { name, title, labelled, in_model: isInModel, earlier } = entry;
    const createButton = (text, handler) => createElement("button", { onclick: withErrorToast(handler) }, text);
    const separateButtons = earlier
      .filter(({ merged }) => merged)
      .map((alias) => createButton(`Separate ${alias.title}`, () => changeClass({ change: "separate", name: alias.name }, "Separated.")));
    const annotations = [
      title.toLowerCase() !== name.toLowerCase() && name,
      `${labelled.toLocaleString()} labelled`,
      !isInModel && "not in the model",
      earlier.length && `was ${earlier.map((alias) => alias.name).join(", ")}`,
    ];
    const buttons = createElement(
      "div",
      { className: "row", role: "group", ariaLabel: title },
      ...separateButtons,
      labelled || isInModel ? null : createButton("Remove", () => changeClass({ change: "remove", name }, "Removed.")),
      createButton("Rename", () => renameClass(entry)),
      classes.length > 1 ? createButton("Merge into…", () => mergeClass(entry, classes)) : null,
    );
    const text = createElement("p", {}, title, createElement("small", {}, annotations.filter(Boolean).join("; ")));
    return createElement("li", {}, text, buttons);
  }

  return (classes) => $("#classes ul").replaceChildren(...sortByTitle(classes).map((entry) => createRow(entry, classes)));
}
