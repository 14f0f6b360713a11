// The sorting screen. It draws the state from /api/screen, and hides the prediction when a poll fails.

import { drawBeltLine } from "./belt-line.js";
import { drawFrame, startCameraUpload, watchFrames } from "./camera.js";
import { $, NONE_OF_THESE, requestJson, createElement, formatLabel, withErrorToast, showWarnings, sleep } from "./common.js";
import { drawBeltItems, getSelectedItem, selectItem } from "./screen-belt.js";
import { playChime } from "./sound.js";
import { makeTappable, updateTapState } from "./taps.js";
import { drawUndoStep } from "./undo.js";

const POLL_TIMEOUT_MILLISECONDS = 3500;
const QUESTIONS = {
  not_sure: ["Not sure", ""],
  spot_check: ["Spot check", "What is this? Tap it below."],
  teach: ["What is this?", "Tap it below."],
};
const CHOICE_KEYS = "JKL";
const MAX_FITTED_BUTTONS = 60; // Each fit forces a layout.

let state = null;
let announcedItemId = null;
const drawnValues = new Map();

function drawIfChanged(part, value, draw) {
  if (drawnValues.get(part) !== JSON.stringify(value)) draw(value);
  drawnValues.set(part, JSON.stringify(value));
}

const findBin = (name) => state.bins.find((bin) => bin.name === name);
const getTitle = (label) => state.classes.find(({ name }) => name === label)?.title ?? formatLabel(label);
const getTapItem = () => (state?.belt ? getSelectedItem(state.belt) : (state?.item ?? null));
const describeLabel = (item) => (item.tapped ? "✓ " : "") + getTitle(item.label);

function setBinColour(node, colour) {
  node.style.setProperty("--bin", colour);
  return node;
}

/** Sets the largest font size, from `rem` to `minRem`, in which the text fits its parent without breaking a word. */
function fitText(node, rem, minRem) {
  const isOverflowing = () => node.scrollWidth > node.clientWidth || node.scrollHeight > node.parentNode.clientHeight;
  node.style.overflowWrap = "normal";
  do node.style.fontSize = `${rem}rem`;
  while (isOverflowing() && (rem *= 0.92) > minRem);
  if (rem <= minRem) node.style.overflowWrap = "anywhere";
}

function getPanelContent() {
  if (!state) return { mode: "fault", headline: "Kiosk offline", detail: "No answer from the kiosk. Trying again…", rem: 4 };
  const { mode, item, trouble } = state;
  if (mode === "blind") return { mode: "fault", headline: "No camera", detail: trouble ?? "", rem: 4 };
  if (state.belt && getTapItem()) return { mode: "question", headline: "Label the chosen item", detail: "", rem: 2.5 };
  if (state.belt && mode === "empty") return { mode: "idle", headline: "Ready", detail: "To correct an item, tap its picture.", rem: 3.5 };
  if (state.belt && item.question) return { mode: "ask", headline: "Ask", detail: "Not sure. Tap its picture to label it.", rem: 7 };
  if (mode === "looking") return { mode: "idle", headline: "Looking…", detail: "Take your hands away.", rem: 3.5 };
  if (mode === "empty") {
    const detail = item?.question ? "Holding the last item? Tap to see its bin." : "Lay one item on the table.";
    return { mode: "idle", headline: "Ready", detail, rem: 3.5 };
  }
  if (item.question === "attribute") return { mode: "question", headline: `Which ${item.attributes[0].name}?`, detail: getTitle(item.label), rem: 4 };
  if (item.question) {
    const [headline, detail] = QUESTIONS[item.question];
    return { mode: "question", headline, detail, rem: 5 };
  }
  const label = describeLabel(item);
  if (item.bin === null) return { mode: "ask", headline: "Ask", detail: `${label}: no bin`, rem: 7 };
  const bin = findBin(item.bin);
  const headline = bin?.title ?? item.bin;
  return { mode: "sorted", headline, detail: label === headline ? "" : label, rem: 8, colour: bin?.colour ?? "#d9dde3", textColour: bin?.text_colour ?? "#000" };
}

/** The choices stay while the item takes taps, so that a passing hand cannot remove a button from under a finger. */
function listChoices() {
  const item = getTapItem();
  if (!item || (!item.question && state.mode === "empty" && !state.belt)) return [];
  if (item.question && item.question !== "attribute") return item.choices.map((label) => ({ text: getTitle(label), tap: { label } }));
  return item.attributes.flatMap(({ name, value, choices }) =>
    choices.map((choice) => ({ text: formatLabel(choice), tap: { attributes: { [name]: choice } }, isPressed: choice === value })),
  );
}

function drawChoices(choices) {
  const buttons = choices.map(({ text, tap, isPressed = null }, index) => {
    const key = createElement("kbd", {}, CHOICE_KEYS.charAt(index));
    return makeTappable(createElement("button", { ariaPressed: isPressed }, createElement("span", {}, text), key), tap);
  });
  $("#choices").replaceChildren(...buttons);
  $("#choices").hidden = !choices.length;
}

function drawPanel({ mode, headline, detail, rem, choices, colour = null, textColour = null }) {
  const isAsking = Boolean(getTapItem()?.question);
  setBinColour($("#answer"), colour).dataset.mode = mode;
  $("#answer").style.setProperty("--on-bin", textColour);
  $("#answer").classList.toggle("asking", isAsking);
  $("#headline").textContent = headline;
  $("#detail").textContent = detail;
  $("#camera-link").hidden = state?.mode !== "blind";
  drawIfChanged("choices", choices, drawChoices);
  for (const button of $("#choices").children) fitText(button.firstChild, isAsking ? 2.2 : 1.2, 0.8);
  fitText($("#headline"), rem, 1);
}

function drawClasses({ classes }) {
  const buttons = [...classes, { name: NONE_OF_THESE, title: formatLabel(NONE_OF_THESE), key: "N", colour: null }].map(({ name, title, key, colour }) => {
    const button = createElement("button", { value: name, title }, createElement("span", {}, title), createElement("kbd", { ariaHidden: true }, key ?? ""));
    return makeTappable(setBinColour(button, colour), { label: name });
  });
  $("#classes").style.setProperty("--columns", buttons.length <= 6 ? buttons.length : Math.min(7, Math.ceil(buttons.length / 2)));
  $("#classes").classList.toggle("dense", buttons.length > 14);
  $("#classes").replaceChildren(...buttons);
  for (const button of buttons.slice(0, MAX_FITTED_BUTTONS)) fitText(button.firstChild, 1, 0.65);
}

function drawCounts(bins) {
  const createCountEntry = ({ title, colour, count }) => createElement("li", {}, setBinColour(createElement("i"), colour), createElement("span", {}, `${title} `), createElement("b", {}, `${count}`));
  const total = bins.reduce((sum, { count }) => sum + count, 0);
  $("#counts").replaceChildren(createElement("li", {}, createElement("span", {}, "Today "), createElement("b", {}, `${total}`)), ...bins.map(createCountEntry));
}

function drawLastItem(item) {
  $("#last").hidden = !item;
  if (!item) return;
  $("#last img").replaceWith(createElement("img", item.picture ? { alt: "", src: `/api/items/${item.id}/picture` } : { hidden: true }));
  $("#last small").textContent = state.belt ? "Taps go to this item" : "Taps go to the last item";
  $("#last b").textContent = item.text;
}

function describeBeltItem(item) {
  const bin = findBin(item.bin);
  return { text: (item.tapped ? "✓ " : "") + (bin?.title ?? item.bin ?? "Ask"), colour: bin?.colour ?? null };
}

function drawScreen() {
  const item = getTapItem();
  drawBeltItems(state?.belt, describeBeltItem);
  $("#empty").hidden = Boolean(state?.belt);
  if (state) {
    showWarnings(state.warnings.filter((text) => state.mode !== "blind" || text !== state.trouble));
    drawIfChanged("classes", { classes: state.classes.map((entry) => ({ ...entry, colour: findBin(entry.bin)?.colour ?? null })), size: [innerWidth, innerHeight] }, drawClasses);
    drawIfChanged("undo", state.undo, drawUndoStep);
    drawIfChanged("counts", state.bins.filter(({ count }) => count > 0), drawCounts);
  }
  drawIfChanged("last", item && (state.belt || state.mode !== "item") ? { id: item.id, picture: item.picture, text: item.label === null ? "Not labelled yet" : describeLabel(item) } : null, drawLastItem);
  drawIfChanged("panel", { ...getPanelContent(), choices: listChoices(), size: [$("#answer").clientWidth, $("#answer").clientHeight] }, drawPanel);
  $("#answer").classList.toggle("moving", Boolean(state?.moving));
  $("#answer").dataset.item = state?.mode === "item" ? state.item.id : "";
  for (const button of $("#classes").children) button.ariaPressed = Boolean(item?.tapped) && button.value === item.label;
  updateTapState(state && { ...state, item });
  if (state?.mode === "item" && state.item.id !== announcedItemId) {
    announcedItemId = state.item.id;
    playChime(state.item.bin === null);
  }
}

async function pollScreen() {
  for (;;) {
    const signal = AbortSignal.timeout(POLL_TIMEOUT_MILLISECONDS);
    state = await requestJson(`/api/screen?after=${state?.version ?? 0}`, undefined, { signal }).catch(() => null);
    drawScreen();
    if (state?.browser_camera) startCameraUpload();
    if (!state) await sleep(500);
  }
}

$("#empty").onclick = withErrorToast(() => requestJson("/api/empty", {}));
addEventListener("resize", drawScreen);
addEventListener("beltselection", drawScreen);
addEventListener("itemtapped", ({ detail: id }) => state?.belt && getTapItem()?.id === id && selectItem(null));
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || $("dialog[open]")) return;
  const hint = [...document.querySelectorAll("kbd")].find((entry) => entry.textContent === event.key.toUpperCase());
  if (hint?.offsetParent) hint.closest("button").click();
});
pollScreen();
watchFrames((frame) => {
  const { area, rotation } = state?.view ?? { area: [0, 0, 1, 1], rotation: 0 };
  drawFrame($("#live"), frame, area, rotation);
  const axisDegrees = state?.belt?.axis_degrees ?? null;
  if (frame && axisDegrees !== null) drawBeltLine($("#live"), [0, 0, 1, 1], axisDegrees + rotation);
});
