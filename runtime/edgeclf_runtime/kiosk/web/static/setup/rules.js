// The controls of a bin that requires attributes.

import { createElement, sortByTitle } from "../common.js";
import { createRow } from "./cards.js";
import { createControl } from "./editor.js";

function createAttributeField(draft, field, name, values) {
  const select = createControl("select", draft, field, { name }, () => {
    const entries = Object.entries({ ...draft.get(field), [name]: select.value });
    return Object.fromEntries(entries.filter(([, value]) => value));
  });
  select.dataset.field = `${field}:${name}`;
  select.append(...["", ...values].map((value) => createElement("option", { value, selected: value === draft.get(field)[name] }, value || "any")));
  return createElement("label", { className: "check" }, name, select);
}

function createClassField(draft, field, { name, title }) {
  const properties = { type: "checkbox", value: name, checked: draft.get(field).includes(name) };
  const checkbox = createControl("input", draft, field, properties, () => [...draft.get(field).filter((other) => other !== name), ...(checkbox.checked ? [name] : [])]);
  checkbox.dataset.field = `${field}:${name}`;
  return createElement("label", { className: "check" }, checkbox, title);
}

export function createRuleFields(draft, id, { attributes, classes }) {
  return [
    createRow(...Object.entries(attributes).map(([name, values]) => createAttributeField(draft, `attributes:${id}`, name, values))),
    createRow(...sortByTitle(classes).map((entry) => createClassField(draft, `classes:${id}`, entry))),
  ];
}
