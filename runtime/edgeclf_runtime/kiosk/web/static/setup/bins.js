// The editor of the bins' names, colours and classes.
// Its fields are "kind:ID" (null once removed), "title:ID", "colour:ID", and "bin:CLASS", which holds an ID or null.
// A bin by rule also has "attributes:ID" and "classes:ID". A new bin's ID is negative.

import { createElement, requestJson, sortByTitle } from "../common.js";
import { createButton, createHint, createRow } from "./cards.js";
import { createControl, mountEditor } from "./editor.js";
import { createRuleFields } from "./rules.js";

const MAX_EAGER_OPTIONS = 5000;
const BIN_PROPERTIES = ["kind", "title", "colour", "attributes", "classes"];
let lastNewId = 0;

function* readFields({ bins, classes }) {
  for (const { id, title, colour, attributes, classes: members } of bins) {
    const rule = Object.keys(attributes).length ? { kind: "rule", attributes, classes: members } : {};
    yield* Object.entries({ kind: "plain", title, colour, ...rule }).map(([property, value]) => [`${property}:${id}`, value]);
  }
  const idByName = new Map(bins.map(({ id, name }) => [name, id]));
  yield* classes.map(({ name, bin }) => [`bin:${name}`, idByName.get(bin) ?? null]);
}

function listBinIds(draft, kind) {
  const fields = draft.listFields().filter((field) => field.startsWith("kind:") && draft.get(field) === kind);
  return fields.map((field) => Number(field.slice("kind:".length)));
}

function addBin(draft, layout, properties) {
  const id = --lastNewId;
  const usedColours = [...draft.getEdits().values()];
  const colour = layout.spare_colours.find((spare) => !usedColours.includes(spare)) ?? layout.spare_colours[0];
  for (const [property, value] of Object.entries({ title: "", colour, ...properties })) draft.set(`${property}:${id}`, value);
  return id;
}

function removeBin(draft, { classes }, id) {
  draft.discard(BIN_PROPERTIES.map((property) => `${property}:${id}`));
  if (id > 0) draft.set(`kind:${id}`, null);
  for (const { name } of classes) {
    if (draft.get(`bin:${name}`) === id) draft.set(`bin:${name}`, null);
  }
}

function createClassField(draft, { name, title }, binIds, isEager) {
  const field = `bin:${name}`;
  const select = createControl("select", draft, field, { name }, () => Number(select.value) || null);
  const createOption = (id) => createElement("option", { value: id ?? "", selected: id === draft.get(field) }, id ? draft.get(`title:${id}`) : "No bin: ask");
  const fillOptions = () => select.length <= binIds.length && select.replaceChildren(...[null, ...binIds].map(createOption));
  select.append(createOption(binIds.includes(draft.get(field)) ? draft.get(field) : null));
  // A model with 1,000 classes would need a million options.
  if (isEager) fillOptions();
  else select.onfocus = fillOptions;
  return createElement("li", {}, createElement("label", { className: "pair" }, createElement("span", {}, title), select));
}

function render(draft, layout, redraw) {
  const binIds = listBinIds(draft, "plain");
  const isEager = binIds.length * layout.classes.length <= MAX_EAGER_OPTIONS;
  const classList = createElement("ul", { className: "fields" }, ...sortByTitle(layout.classes).map((entry) => createClassField(draft, entry, binIds, isEager)));
  const addAndFocus = (properties) => redraw(`title:${addBin(draft, layout, properties)}`);

  function removeBins(ids) {
    for (const id of ids) removeBin(draft, layout, id);
    redraw(false);
    document.querySelector("#add-bin").focus({ preventScroll: true });
  }

  function createBinRow(id, className = "") {
    const title = draft.get(`title:${id}`);
    const description = title || "the new bin";
    const colour = createControl("input", draft, `colour:${id}`, { type: "color", value: draft.get(`colour:${id}`), ariaLabel: `Colour of ${description}` });
    const input = createControl("input", draft, `title:${id}`, { className, value: title, required: true, maxLength: 100, ariaLabel: `Name of ${description}` });
    input.addEventListener("input", () => classList.querySelectorAll(`option[value="${id}"]`).forEach((option) => (option.text = input.value)));
    return createElement("div", { className: "bin-row" }, colour, input, createButton("Remove", () => removeBins([id]), { ariaLabel: `Remove ${description}` }));
  }

  const rules = listBinIds(draft, "rule").map((id) =>
    createElement(
      "div",
      { className: "rule stack" },
      createBinRow(id, "rule-name"),
      ...createRuleFields(draft, id, layout),
      createHint("This bin comes before the class’s own. With no class ticked, it takes every class."),
    ),
  );
  return [
    createHint("Name and colour the bins, then choose each class’s bin. With no bins, each class gets its own."),
    createElement("div", { className: "fields" }, ...binIds.map((id) => createBinRow(id))),
    createElement("div", { id: "rules", className: "stack" }, ...rules),
    createRow(
      createButton("Add a bin", () => addAndFocus({ kind: "plain" }), { id: "add-bin" }),
      createButton("Add a bin by rule", () => addAndFocus({ kind: "rule", attributes: {}, classes: [] }), { id: "add-rule", hidden: !Object.keys(layout.attributes).length }),
      createButton("Remove all bins", () => removeBins(binIds), { hidden: !binIds.length }),
    ),
    createElement("h3", {}, "Which bin each class goes in"),
    classList,
  ];
}

function sendEdits(draft, layout) {
  const membersById = Map.groupBy(layout.classes, ({ name }) => draft.get(`bin:${name}`));
  for (const [id, [{ title }]] of membersById) {
    if (id !== null && draft.get(`kind:${id}`) !== "plain") throw new Error(`The bin of “${title}” has been removed. Choose another, or discard the changes.`);
  }
  const describeBin = (id) => ({
    id: id > 0 ? id : null,
    title: draft.get(`title:${id}`),
    colour: draft.get(`colour:${id}`),
    classes: draft.get(`classes:${id}`) ?? membersById.get(id)?.map(({ name }) => name) ?? [],
    attributes: draft.get(`attributes:${id}`),
  });
  // A class's own bin goes when the class moves to another.
  const isAbandoned = ({ id, title, classes }) => !classes.length && layout.bins.some((bin) => bin.id === id && bin.title === title && bin.classes.includes(bin.name));
  const bins = listBinIds(draft, "plain").map(describeBin).filter((bin) => !isAbandoned(bin));
  const rules = listBinIds(draft, "rule").map(describeBin);
  for (const { title, attributes } of rules) {
    if (!Object.keys(attributes).length) throw new Error(`Choose what the bin “${title}” requires, or remove it.`);
  }
  return requestJson(`/api/bins?revision=${layout.revision}`, { bins: [...bins, ...rules] }, { method: "PUT" });
}

function describeField(field, { bins, classes }) {
  const entry = classes.find(({ name }) => field === `bin:${name}`);
  const bin = bins.find(({ id }) => field.endsWith(`:${id}`));
  if (entry) return `the bin of “${entry.title}”`;
  return bin ? `the bin “${bin.title}”` : "a bin or class that has been removed";
}

export const mountBinEditor = (element) => mountEditor(element, { saveText: "Save bins", readFields, render, send: sendEdits, describeField });
