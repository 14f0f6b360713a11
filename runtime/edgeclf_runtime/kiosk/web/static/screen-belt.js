// The list of a belt's latest items. They follow too fast to tap, so a tap labels only one that is selected here.

import { $, createElement } from "./common.js";

const SELECTION_TIMEOUT_MILLISECONDS = 30_000;

let selectedItem = null;
let selectionTimer = null;
const buttonById = new Map();

/** `belt` is that of /api/screen. An item stays selected after it has left the list. */
export function getSelectedItem(belt) {
  selectedItem = (belt && selectedItem && (belt.items.find(({ id }) => id === selectedItem.id) ?? selectedItem)) || null;
  return selectedItem;
}

export function selectItem(item) {
  selectedItem = item;
  clearTimeout(selectionTimer);
  if (item) $("#toast").hidden = true; // It may have asked for this selection.
  if (item) selectionTimer = setTimeout(selectItem, SELECTION_TIMEOUT_MILLISECONDS, null);
  dispatchEvent(new Event("beltselection"));
}

function createItemButton(item) {
  const image = createElement("img", item.picture ? { alt: "", src: `/api/items/${item.id}/picture` } : { hidden: true });
  const button = createElement("button", {}, image, createElement("span"));
  const toggle = () => selectItem(selectedItem?.id === item.id ? null : button.item);
  // At the press, since the list may move before the release.
  button.onpointerdown = toggle;
  button.onclick = (event) => event.detail === 0 && toggle();
  return button;
}

/** `describeItem(item)` gives its `text` and `colour`. Buttons are kept, so that the focus stays on its item. */
export function drawBeltItems(belt, describeItem) {
  const list = $("#belt");
  const items = belt?.items ?? [];
  list.hidden = !belt;
  for (const [id, button] of buttonById) {
    if (items.some((item) => item.id === id)) continue;
    button.remove();
    buttonById.delete(id);
  }
  for (const item of items.toReversed()) {
    if (!buttonById.has(item.id)) list.prepend(buttonById.set(item.id, createItemButton(item)).get(item.id));
    const button = buttonById.get(item.id);
    const { text, colour } = describeItem(item);
    Object.assign(button, { item, ariaPressed: item.id === selectedItem?.id });
    button.lastChild.textContent = text;
    button.style.setProperty("--bin", colour);
  }
}
