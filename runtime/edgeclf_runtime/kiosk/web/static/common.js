// Shared helpers. Users' text reaches the page only as text nodes.

import { runExclusively } from "./repeats.js";

export const NONE_OF_THESE = "";
export const $ = (selector) => document.querySelector(selector);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatLabel = (label) => (label === NONE_OF_THESE ? "None of these" : label);
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = (isoTime) => new Date(isoTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const sortByTitle = (entries) => entries.toSorted((first, second) => first.title.localeCompare(second.title));

/** Assigns only a changed `text`, since a screen reader repeats each assignment to a live region. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null));
  return node;
}

/** Returns the response's JSON. An error response is thrown as an Error with its message and `status`. */
export async function requestJson(path, body, options = {}) {
  const request = body === undefined ? {} : { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  const response = await fetch(path, { ...request, ...options }).catch(() => {
    throw new Error("The kiosk is not answering.");
  });
  if (response.status === 401) location.assign("/login");
  const result = response.status === 204 ? null : await response.json();
  if (result?.pin_required) {
    await (await import("./access/unlock.js")).requestUnlock();
    return requestJson(path, body, options);
  }
  if (!response.ok) throw Object.assign(new Error(result.error ?? result.reason), { status: response.status });
  return result;
}

let toastTimer;

export function showToast(message, isError = false) {
  Object.assign($("#toast"), { textContent: message, hidden: false, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), isError ? 6000 : 2000);
}

/** Wraps a handler so that its failure is shown, and its button ignores taps until it has settled. */
export const withErrorToast = (handler) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await runExclusively(event, () => handler(event));
  } catch (error) {
    showToast(error.message, true);
  }
};

/** Resolves once `dialog` has closed. */
export async function showModal(dialog) {
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  dialog.remove();
}

/** Shows `content` in a modal dialog. Resolves to whether the button named `actionText` was pressed. */
export async function confirmAction(actionText, ...content) {
  const cancel = createElement("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = createElement("div", { className: "buttons" }, cancel, createElement("button", { value: "confirmed", className: "primary" }, actionText));
  const dialog = createElement("dialog", { ariaLabel: actionText }, createElement("form", { method: "dialog" }, ...content, buttons));
  await showModal(dialog);
  return dialog.returnValue === "confirmed";
}

export function showWarnings(warnings) {
  Object.assign($("#warnings"), { textContent: warnings.join(" "), hidden: !warnings.length });
}

export function fetchNewestItems(query, loadedItems, limit, path = "/api/items") {
  const cursor = loadedItems.length ? { before: loadedItems.at(-1).seq } : {};
  return requestJson(`${path}?${new URLSearchParams({ ...query, limit, ...cursor })}`);
}

/** A list of items that loads a page at a time. The response to a superseded query is ignored. */
export function createPager(pageSize, renderItems, fetchPage = fetchNewestItems) {
  let query, loadedItems, latestRequestId;
  async function loadPage(isFirst) {
    const requestId = (latestRequestId = Symbol());
    const items = await fetchPage(query, isFirst ? [] : loadedItems, pageSize);
    if (requestId !== latestRequestId) return;
    loadedItems = isFirst ? items : [...loadedItems, ...items];
    $("#more").hidden = items.length < pageSize;
    $("#nothing").hidden = !isFirst || items.length > 0;
    renderItems(items, isFirst);
  }
  $("#more").onclick = withErrorToast(() => loadPage(false));
  return (newQuery) => {
    query = newQuery;
    $("#more").hidden = true;
    return loadPage(true);
  };
}

for (const [href, text] of [["/", "Sort"], ["/history", "History"], ["/review", "Review"], ["/learning", "Teach"], ["/setup", "Setup"]]) {
  $("nav")?.append(createElement("a", { href, ariaCurrent: href === location.pathname ? "page" : null }, text));
}
if ($("nav")) import("./access/lock.js").catch(() => {}); // The kiosk may have stopped since this page loaded.
