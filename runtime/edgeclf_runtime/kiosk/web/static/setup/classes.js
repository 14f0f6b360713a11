// The editor of the classes' titles and keys.

import { createElement, requestJson, sortByTitle } from "../common.js";
import { createHint } from "./cards.js";
import { createControl, mountEditor } from "./editor.js";

const KEYS = [..."1234567890"];

// A field is "titles:NAME" or "keys:NAME".
const splitField = (field) => field.split(/:(.*)/s, 2);

function createClassRow(draft, { name, title }) {
  const titleField = `titles:${name}`;
  const keyField = `keys:${name}`;
  const input = createControl("input", draft, titleField, { value: draft.get(titleField), maxLength: 100, ariaLabel: `Title of ${name}` });
  const select = createControl("select", draft, keyField, { ariaLabel: `Key of ${title}` }, () => select.value || null);
  select.append(createElement("option", { value: "" }, "No key"), ...KEYS.map((key) => createElement("option", { value: key }, `Key ${key}`)));
  select.value = draft.get(keyField) ?? "";
  return createElement("li", { className: "class-row" }, createElement("small", {}, name), input, select);
}

function sendEdits(draft, { revision }) {
  const body = { titles: new Map(), keys: new Map() };
  for (const [field, value] of draft.getEdits()) {
    const [kind, name] = splitField(field);
    body[kind].set(name, value);
  }
  return requestJson(`/api/classes?revision=${revision}`, { titles: Object.fromEntries(body.titles), keys: Object.fromEntries(body.keys) }, { method: "PATCH" });
}

export function mountClassEditor(element) {
  return mountEditor(element, {
    saveText: "Save titles and keys",
    readFields: ({ classes }) => classes.flatMap(({ name, title, key }) => [[`titles:${name}`, title], [`keys:${name}`, key]]),
    render: (draft, { classes }) => [
      createHint("The pages show each class’s title. Programs receive the name above it. A blank title restores the default."),
      createElement("ul", { className: "fields" }, ...sortByTitle(classes).map((entry) => createClassRow(draft, entry))),
    ],
    send: sendEdits,
    describeField: (field) => `the class “${splitField(field)[1]}”`,
  });
}
