// The history page: the totals and items of a range of days, and the accuracy. Times are the kiosk's.

import { createBarTable, createColumnChart } from "./charts.js";
import { $, createElement, createPager, formatCount, formatLabel, formatPercent, requestJson, showWarnings, withErrorToast } from "./common.js";
import { retryUntilSuccess } from "./tasks.js";

const REASONS = { spot_check: "spot check", not_sure: "asked", correction: "correction", review: "review" };
const presetButtons = document.querySelectorAll("[data-days]");
let latestQuery = null;

function createCell(text, annotations = [], properties = {}) {
  const annotation = annotations.filter(Boolean).join(", ");
  return createElement("td", properties, text ?? "", annotation ? createElement("small", {}, annotation) : null);
}

function describeAttributes({ attributes, human_attributes: labels }) {
  const predictions = Object.entries(attributes).map(([name, { label, sure }]) => [name, sure ? label : `${label}?`]);
  return [...new Map([...predictions, ...Object.entries(labels)])].map(([name, value]) => `${name}: ${formatLabel(value)}`);
}

function createItemRow(item) {
  const { titles, confidence } = item;
  const outcome = { true: "✓ correct", false: "✗ wrong" }[item.correct];
  return createElement(
    "tr",
    {},
    createCell(item.picture && createElement("img", { src: item.picture, alt: "", loading: "lazy" })),
    createCell(item.local_time.slice(11, 19), [item.day]),
    createCell(titles.bin),
    createCell(titles.final_label, describeAttributes(item)),
    createCell(titles.label, confidence === null ? [] : [formatPercent(confidence), !item.sure && "not sure", outcome], { className: item.correct === false ? "failed" : "" }),
    createCell(titles.human_label, [REASONS[item.reason]]),
  );
}

const loadItems = createPager(50, (items, isFirst) => $("#items tbody")[isFirst ? "replaceChildren" : "append"](...items.map(createItemRow)));

function drawPeriods(periods) {
  const maxCount = Math.max(...periods.map(({ items }) => items));
  const columns = periods.map(({ period, items }) => ({ label: period, fraction: items / maxCount, text: formatCount(items, "item") }));
  const unit = ["year", "month", "day"][periods[0]?.period.split("-").length - 1];
  $("#period-chart").replaceChildren(periods.length > 1 ? createColumnChart(columns, `Items by ${unit}, up to ${maxCount.toLocaleString()}`) : "");
  $("#period-details").hidden = !periods.length;
  const createRow = ({ period, items, unsure_share: fraction }) =>
    createElement("tr", {}, createCell(period), createCell(items.toLocaleString()), createCell(fraction === null ? "no model" : formatPercent(fraction)));
  $("#days tbody").replaceChildren(...periods.filter(({ items }) => items).map(createRow).reverse());
}

function drawTotals({ kiosk, first_day: firstDay, last_day: lastDay, items, bins, classes, periods }) {
  const days = [...new Set([firstDay, lastDay])].filter(Boolean).join(" to ");
  $("#range").textContent = `${days || "All days"} at ${kiosk}`;
  $("#total").textContent = formatCount(items, "item");
  $("#totals").hidden = !items;
  $("#bin-totals").replaceChildren(createBarTable("Bin", bins.map((bin) => ({ ...bin, colour: bin.colour ?? "var(--muted-text)" })), items));
  $("#class-totals").replaceChildren(createBarTable("Class", classes, items));
  drawPeriods(periods);
}

/** `query` has `days`, or `first_day` and `last_day`, or nothing for all days. */
async function showRange(query) {
  latestQuery = query;
  const totals = await requestJson(`/api/totals?${new URLSearchParams(query)}`);
  if (query !== latestQuery) return;
  const range = { first_day: totals.first_day ?? "", last_day: totals.last_day ?? "" };
  const isTyped = "first_day" in query;
  if (!isTyped) [$("#first-day").value, $("#last-day").value] = Object.values(range);
  for (const button of presetButtons) button.ariaPressed = !isTyped && button.dataset.days === (query.days ?? "");
  $("#csv").href = `/api/history.csv?${new URLSearchParams(range)}`;
  drawTotals(totals);
  await loadItems(range);
}

function drawAccuracy({ recent, overall, has_dropped: hasDropped, trend }) {
  const describeSample = ({ correct, spot_checks: count }) => `${correct} of the last ${formatCount(count, "spot check")}`;
  $("#drop").hidden = !hasDropped;
  $("#accuracy").textContent = recent ? formatPercent(recent.accuracy) : "";
  $("#accuracy").classList.toggle("failed", hasDropped);
  $("#recent").textContent = recent ? `${describeSample(recent)} were correct.` : "No spot check of this model has been answered yet.";
  if (!recent) return;
  $("#drop").textContent = `Accuracy has dropped: ${describeSample(recent)} were correct. Check the camera, the lamp and the latest items.`;
  $("#overall").textContent = `Overall ${formatPercent(overall.accuracy)}, from ${describeSample(overall)}. Its 95% interval is ${overall.interval.map(formatPercent).join(" to ")}.`;
  const columns = trend.map((group) => ({ label: group.last_day, fraction: group.accuracy, remainder: "var(--wrong)", text: `${group.correct} of ${group.spot_checks} correct` }));
  $("#accuracy-chart").replaceChildren(trend.length > 1 ? createColumnChart(columns, `Each column is ${recent.spot_checks} spot checks, the latest last. Stripes are mistakes.`) : "");
}

async function loadPage() {
  await Promise.all([
    showRange(latestQuery ?? { days: "1" }),
    requestJson("/api/accuracy").then(drawAccuracy),
    requestJson("/api/quality").then(({ warnings }) => showWarnings(Object.values(warnings))),
  ]);
}

for (const button of presetButtons) {
  button.onclick = withErrorToast(() => showRange(button.dataset.days ? { days: button.dataset.days } : {}));
}
$("#first-day").onchange = $("#last-day").onchange = withErrorToast(() => {
  // Sorted, not corrected in the inputs: a date passes through the years 0002 and 0020 while it is typed.
  const days = [$("#first-day").value, $("#last-day").value];
  const [firstDay, lastDay] = days.every(Boolean) ? days.toSorted() : days;
  return showRange({ first_day: firstDay, last_day: lastDay });
});
$("#print").onclick = () => print();

retryUntilSuccess(loadPage);
