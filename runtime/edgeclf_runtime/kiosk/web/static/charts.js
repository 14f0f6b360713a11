// Bar and column charts, as HTML that prints and that a screen reader can read.

import { createElement, formatPercent } from "./common.js";

function createBar(dimension, fraction, colour = null) {
  const bar = createElement("i", { className: "bar" });
  bar.style[dimension] = `${100 * fraction}%`;
  bar.style.setProperty("--bar", colour);
  return bar;
}

/** `rows` have `title`, `items` and perhaps `colour`, largest first. */
export function createBarTable(heading, rows, total) {
  const headings = [heading, "Items", "Share"].map((text) => createElement("th", {}, text));
  const createRow = ({ title, items, colour }) =>
    createElement(
      "tr",
      {},
      createElement("td", {}, title, createBar("width", items / rows[0].items, colour)),
      createElement("td", {}, items.toLocaleString()),
      createElement("td", {}, formatPercent(items / total)),
    );
  return createElement("table", { className: "bars" }, createElement("thead", {}, createElement("tr", {}, ...headings)), createElement("tbody", {}, ...rows.map(createRow)));
}

/** Each column has a `fraction` of the axis, perhaps a `remainder` colour above it, a `label` and a `text`. */
export function createColumnChart(columns, axisText) {
  const descriptions = columns.map(({ label, text }) => `${label}: ${text}`);
  const createColumn = ({ fraction, remainder = null }, index) => {
    const column = createElement("div", { title: descriptions[index] }, createBar("height", fraction));
    column.style.background = remainder;
    return column;
  };
  return createElement(
    "figure",
    { className: "column-chart" },
    createElement("figcaption", {}, axisText),
    createElement("div", { className: "plot", role: "img", ariaLabel: descriptions.join(". ") }, ...columns.map(createColumn)),
    createElement("div", { className: "axis", ariaHidden: true }, ...[columns[0], columns.at(-1)].map(({ label }) => createElement("span", {}, label))),
  );
}
