// The review page: labelling, deleting and bringing back many items at once.

import { mountClassForm } from "./class-form.js";
import { $, NONE_OF_THESE, confirmAction, requestJson, formatCount, createElement, formatLabel, createPager, fetchNewestItems, formatPercent, sortByTitle, withErrorToast, showToast } from "./common.js";
import { createClassTable } from "./review-classes.js";
import { countHiddenItems, drawTiles, getSelectedItems, selectItems } from "./selection.js";
import { retryUntilSuccess } from "./tasks.js";
import { drawUndoStep, undoAction } from "./undo.js";

const PAGE_SIZE = 40;
const MAX_PAGE_SIZE = 1000;
const MAX_BATCH_SIZE = 500;
const SUSPECT_VIEW = '{"ranking":"suspect"}';
const DELETED_VIEW = '{"deleted":true}';
const INFORMATIVE_VIEW = '{"ranking":"informative"}';
const HINT_BY_VIEW = {
  [INFORMATIVE_VIEW]: "Confirm or correct every item shown: some are kept to test new versions, and count only if none is skipped.",
  [SUSPECT_VIEW]: "These labels disagree with the model and with similar items. Correct each one, or confirm it.",
  [DELETED_VIEW]: "A deleted item’s picture is erased after an hour. Its record can be brought back at any time.",
};
let classes = [];
let attributes = {};
let undoStep = null;

const getDisplayedLabel = (item) => item.human_label ?? item.suggested_label ?? item.label;
const getTitle = (label) => classes.find(({ name, earlier }) => name === label || earlier.some((alias) => alias.name === label))?.title ?? formatLabel(label);

function updateButtons() {
  const items = getSelectedItems();
  const confirmableCount = items.filter((item) => getDisplayedLabel(item) !== null).length;
  const hiddenCount = countHiddenItems();
  for (const button of $("#actions").children) {
    button.hidden = ("deleted" in button.dataset) !== ($("#view").value === DELETED_VIEW);
    button.disabled = !items.length;
  }
  Object.assign($("#confirm"), { disabled: !confirmableCount, textContent: confirmableCount ? `Confirm ${confirmableCount.toLocaleString()}` : "Confirm" });
  $("#select-all").textContent = items.length ? "Select none" : "Select all";
  $("#selection").textContent = hiddenCount ? `${formatCount(items.length, "item")} selected, ${hiddenCount.toLocaleString()} of them not shown yet.` : "";
}

function describeItem(item) {
  const label = item.suggested_label ?? item.label;
  const prediction = label === null ? "no label" : `${getTitle(label)}? ${formatPercent(item.suggested_confidence ?? item.confidence)}`;
  const predicted = Object.entries(item.attributes).map(([name, { label }]) => [name, `${label}?`]);
  const labelled = Object.entries(item.human_attributes).map(([name, value]) => [name, `✓ ${formatLabel(value)}`]);
  const suggestion = item.human_label !== null && item.suggested_label ? [`looks like ${getTitle(item.suggested_label)}`] : [];
  const details = [...suggestion, ...new Map([...predicted, ...labelled]).values()].join(", ");
  return [item.human_label === null ? prediction : `✓ ${getTitle(item.human_label)}`, details ? createElement("small", {}, details) : null];
}

/** A ranking may have changed since the previous page, so its loaded items are removed by id. */
async function fetchPage(query, loadedItems, pageSize) {
  if (query.deleted) return fetchNewestItems({}, loadedItems, pageSize, "/api/deleted");
  if (!query.ranking) return fetchNewestItems(query, loadedItems, pageSize);
  const loadedIds = new Set(loadedItems.map(({ id }) => id));
  const items = await requestJson(`/api/review?view=${query.ranking}&limit=${Math.min(MAX_PAGE_SIZE, loadedIds.size + pageSize)}`);
  return items.filter(({ id }) => !loadedIds.has(id)).slice(0, pageSize);
}

const loadItems = createPager(PAGE_SIZE, (items, isFirst) => drawTiles(items, isFirst, describeItem), fetchPage);

async function selectAllItems() {
  const view = $("#view").value;
  const items = [];
  let page;
  do {
    page = await fetchPage(JSON.parse(view), items, MAX_PAGE_SIZE);
    if (view !== $("#view").value) return;
    items.push(...page);
  } while (page.length === MAX_PAGE_SIZE);
  selectItems(items);
}

async function drawSuspectCount() {
  const { length } = await requestJson(`/api/review?view=suspect&limit=${MAX_PAGE_SIZE}`);
  $("#suspects span").textContent = `${formatCount(length, "label")} may be mistaken.`;
  $("#suspects").hidden = !length || $("#view").value === SUSPECT_VIEW;
}

const listLabels = () => [...sortByTitle(classes).map(({ name }) => name), NONE_OF_THESE];

function drawViews() {
  const view = $("#view").value;
  $("#view").replaceChildren(
    new Option("Most useful", INFORMATIVE_VIEW),
    new Option("Unlabelled", '{"view":"unlabelled"}'),
    new Option("Not sure", '{"view":"unsure"}'),
    new Option("Labels to check", SUSPECT_VIEW),
    new Option("Deleted", DELETED_VIEW),
    ...listLabels().map((label) => new Option(`Labelled: ${getTitle(label)}`, JSON.stringify({ human_label: label }))),
  );
  $("#view").selectedIndex = Math.max(0, [...$("#view").options].findIndex(({ value }) => value === view));
  $("#view-hint").textContent = HINT_BY_VIEW[$("#view").value] ?? "";
}

async function refreshClasses() {
  [classes, attributes, undoStep] = await Promise.all(["classes", "attributes", "undo/latest"].map((name) => requestJson(`/api/${name}`)));
  drawUndoStep(undoStep);
  drawViews();
  drawClasses(classes);
}

/** This clears the selection. */
async function refreshPage() {
  await refreshClasses();
  await Promise.all([loadItems(JSON.parse($("#view").value)), drawSuspectCount()]);
}

/** Undo is disabled during `task`, since it still shows the step before. */
async function runAction(task) {
  $("#undo").disabled = true;
  try {
    await task();
  } finally {
    drawUndoStep(undoStep);
  }
}

function showView(view) {
  $("#view").value = view;
  drawTiles([], true); // The previous view's items must not stay selectable while this one loads.
  return refreshPage();
}

async function finishAction(message, isWarning = false) {
  showToast(message, isWarning);
  await refreshPage();
}

const drawClasses = createClassTable((change) => runAction(async () => finishAction(await change())));
const mapById = (items, getValue) => Object.fromEntries(items.map((item) => [item.id, getValue(item)]));
const createIdsBody = (items) => ({ ids: items.map(({ id }) => id) });

function* splitIntoBatches(items) {
  for (let start = 0; start < items.length; start += MAX_BATCH_SIZE) yield items.slice(start, start + MAX_BATCH_SIZE);
}

/** Posts `items` in batches that are one undo step. The kiosk skips each item that has changed since it was loaded. */
async function postBatches(path, createBody, verb, items) {
  const action = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  let changedCount = 0;
  let skippedCount = 0;
  let failure = null;
  try {
    for (const batch of splitIntoBatches(items)) {
      const { skipped } = await requestJson(path, { ...createBody(batch), action, expected: mapById(batch, (item) => item.human_label) });
      changedCount += batch.length - skipped.length;
      skippedCount += skipped.length;
    }
  } catch (error) {
    failure = error;
  }
  const sentences = [
    changedCount && `${verb} ${formatCount(changedCount, "item")}.`,
    skippedCount && `Left ${formatCount(skippedCount, "item")} unchanged: changed since this page loaded.`,
    failure?.message,
  ];
  const message = sentences.filter(Boolean).join(" ");
  if (failure && !changedCount) throw failure; // The selection stays, for another try.
  await finishAction(message, Boolean(skippedCount || failure)).catch(() => showToast(message, true));
}

const postBulkAction = (path, createBody, verb, items = getSelectedItems()) => runAction(() => postBatches(path, createBody, verb, items));

function createAttributeOptions([name, values]) {
  const options = values.map((value) => Object.assign(new Option(value, `${name}: ${value}`), { attributeLabels: { [name]: value } }));
  return createElement("optgroup", { label: name }, ...options);
}

async function labelSelection() {
  const options = listLabels().map((label) => Object.assign(new Option(getTitle(label), label || "none of these"), { classLabel: label }));
  const select = createElement("select", { required: true }, new Option("Choose a label", ""), ...options, ...Object.entries(attributes).map(createAttributeOptions));
  if (!(await confirmAction("Label", createElement("label", {}, `Label ${formatCount(getSelectedItems().length, "item")} as`, select)))) return;
  const [{ classLabel, attributeLabels }] = select.selectedOptions;
  const createBody = (batch) => (attributeLabels ? { attributes: mapById(batch, () => attributeLabels) } : { labels: mapById(batch, () => classLabel) });
  await postBulkAction("/api/review", createBody, "Labelled");
}

async function eraseSelection() {
  const items = getSelectedItems();
  if (!(await confirmAction("Erase", `Erase the pictures of ${formatCount(items.length, "item")} now? This cannot be undone.`))) return;
  let erasedCount = 0;
  for (const batch of splitIntoBatches(items)) erasedCount += (await requestJson("/api/erase", createIdsBody(batch))).erased;
  await finishAction(`Erased ${formatCount(erasedCount, "picture")}.`);
}

$("#grid").onchange = updateButtons;
$("#view").onchange = withErrorToast(() => showView($("#view").value));
$("#suspects button").onclick = withErrorToast(() => showView(SUSPECT_VIEW));
$("#select-all").onclick = withErrorToast(() => (getSelectedItems().length ? selectItems([]) : selectAllItems()));
$("#confirm").onclick = withErrorToast(() => {
  const items = getSelectedItems().filter((item) => getDisplayedLabel(item) !== null);
  return postBulkAction("/api/review", (batch) => ({ labels: mapById(batch, getDisplayedLabel) }), "Labelled", items);
});
$("#relabel").onclick = withErrorToast(labelSelection);
$("#delete").onclick = withErrorToast(() => postBulkAction("/api/delete", createIdsBody, "Deleted"));
$("#undelete").onclick = withErrorToast(() => postBulkAction("/api/undelete", createIdsBody, "Brought back"));
$("#erase").onclick = withErrorToast(eraseSelection);
$("#undo").onclick = withErrorToast(() => undoAction("/api/undo", undoStep.action).finally(refreshPage));
mountClassForm($("#classes"), refreshClasses);
await retryUntilSuccess(refreshPage);
if (location.hash === "#classes") $("#classes").scrollIntoView(); // The grid has since moved it down.
