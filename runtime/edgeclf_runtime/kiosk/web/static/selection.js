// The Review page's grid and selection. The selection may hold items that have no tile yet.

import { $, createElement } from "./common.js";

const selectedItemById = new Map();
const itemByTile = new Map();
let lastClickedTile = null;

export const getSelectedItems = () => [...selectedItemById.values()];
export const countHiddenItems = () => selectedItemById.size - $("#grid").querySelectorAll('[aria-pressed="true"]').length;

function drawSelection() {
  for (const [tile, item] of itemByTile) tile.ariaPressed = selectedItemById.has(item.id);
  $("#grid").dispatchEvent(new Event("change"));
}

/** An item that has a tile is selected as it is displayed, so that a newer label is not overwritten unseen. */
export function selectItems(items) {
  selectedItemById.clear();
  for (const item of items.length ? [...items, ...itemByTile.values()] : []) selectedItemById.set(item.id, item);
  drawSelection();
}

function toggleTile(tile, isRange) {
  const tiles = [...itemByTile.keys()];
  const endIndices = [tile, isRange && itemByTile.has(lastClickedTile) ? lastClickedTile : tile].map((end) => tiles.indexOf(end));
  const isSelected = tile.ariaPressed !== "true";
  for (const item of [...itemByTile.values()].slice(Math.min(...endIndices), Math.max(...endIndices) + 1)) {
    if (isSelected) selectedItemById.set(item.id, item);
    else selectedItemById.delete(item.id);
  }
  lastClickedTile = tile;
  drawSelection();
}

/** `describeItem` returns the nodes below an item's image. */
export function drawTiles(items, isFirstPage, describeItem) {
  if (isFirstPage) {
    selectedItemById.clear();
    itemByTile.clear();
    $("#grid").replaceChildren();
  }
  for (const item of items) {
    const image = item.picture ? createElement("img", { alt: "", loading: "lazy", src: item.picture }) : createElement("span", { className: "no-image" }, "No picture");
    const tile = createElement("button", { onclick: (event) => toggleTile(tile, event.shiftKey) }, image, ...describeItem(item));
    tile.dataset.item = item.id;
    itemByTile.set(tile, item);
    $("#grid").append(tile);
  }
  drawSelection();
}
