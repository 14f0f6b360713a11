// The editor of the table's area and the image's rotation.

import { drawBeltLine } from "../belt-line.js";
import { drawFrame, watchFrames } from "../camera.js";
import { createElement, requestJson, showToast } from "../common.js";
import { startPolling } from "../tasks.js";
import { createButton, createHint, createRow } from "./cards.js";
import { createControl, mountSettingsEditor } from "./editor.js";

const FULL_AREA = [0, 0, 1, 1];
const MIN_AREA_SIDE = 0.05;
const EDGE_NAMES = ["Left", "Top", "Right", "Bottom"];
const FIELD_NAMES = { mode: "table or belt", area: "the table’s mark", rotation: "the rotation", crop: "cropping" };

const MODE_TEXTS = { table: "Table: items lie still", belt: "Belt: items move past" };
const POLL_INTERVAL_MILLISECONDS = 1500;

const roundFraction = (fraction) => Math.round(1000 * Math.min(1, Math.max(0, fraction))) / 1000;

/** The area in an image that is rotated clockwise by `degrees`. */
function rotateArea([left, top, right, bottom], degrees) {
  return degrees ? rotateArea([1 - bottom, left, 1 - top, right], degrees - 90) : [left, top, right, bottom].map(roundFraction);
}

export function mountTableEditor(element) {
  const latestFrame = createElement("canvas");
  const canvas = createElement("canvas", { id: "live", role: "img", ariaLabel: "The camera’s picture" });
  const mark = createElement("div", { className: "mark" });
  const preview = createElement("div", { className: "preview" }, canvas, mark);
  const passingWarning = createElement("p", { id: "passing", className: "warning", role: "alert", hidden: true }, "Items are moving past without being sorted. If this is a moving belt, choose “Belt” and save.");
  let axisDegrees = null;
  let draft, redraw;
  let hasFrame = false;
  let isMarking = false;
  let dragStart = null;

  const getDisplayedArea = () => rotateArea(draft.get("area"), draft.get("rotation"));
  const convertToFrameArea = (area) => rotateArea(area, (360 - draft.get("rotation")) % 360);

  function drawImage() {
    if (!draft) return;
    drawFrame(canvas, hasFrame ? latestFrame : null, FULL_AREA, draft.get("rotation"));
    if (hasFrame && draft.get("mode") === "belt") drawBeltLine(canvas, getDisplayedArea(), (axisDegrees ?? 0) + draft.get("rotation"));
  }

  async function refreshBelt() {
    const state = await requestJson("/api/screen");
    axisDegrees = state.belt?.axis_degrees ?? null;
    passingWarning.hidden = !state.passing;
  }

  function createModeField([mode, text]) {
    const input = createElement("input", { type: "radio", name: "mode", value: mode, checked: draft.get("mode") === mode, onchange: () => setField("mode", mode) });
    input.dataset.field = `mode-${mode}`;
    return createElement("label", { className: "check" }, input, text);
  }

  function drawMark([left, top, right, bottom]) {
    mark.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
  }

  function getPoint({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height].map(roundFraction);
  }

  function getDraggedArea(event) {
    const [[x1, y1], [x2, y2]] = [dragStart, getPoint(event)];
    return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  }

  function setField(field, value) {
    draft.set(field, value);
    redraw();
  }

  preview.onpointerdown = (event) => {
    if (!isMarking && event.pointerType !== "mouse") return; // A finger scrolls the page.
    preview.setPointerCapture(event.pointerId);
    dragStart = getPoint(event);
  };
  preview.onpointermove = (event) => dragStart && drawMark(getDraggedArea(event));
  preview.onpointerup = preview.onpointercancel = (event) => {
    if (!dragStart) return;
    const area = getDraggedArea(event);
    dragStart = null;
    if (event.type === "pointerup" && Math.min(area[2] - area[0], area[3] - area[1]) >= MIN_AREA_SIDE) {
      draft.set("area", convertToFrameArea(area));
      isMarking = false;
    } else {
      showToast("Drag from one corner of the table to the opposite corner.");
    }
    redraw();
  };

  function createEdgeField(name, index) {
    const properties = { type: "number", min: 0, max: 100, step: "any", required: true, value: Math.round(1000 * getDisplayedArea()[index]) / 10 };
    const input = createControl("input", draft, "area", properties, () => convertToFrameArea(getDisplayedArea().with(index, input.value / 100)));
    input.dataset.field = name;
    input.addEventListener("input", () => drawMark(getDisplayedArea()));
    return createElement("label", {}, `${name} %`, input);
  }

  function createAction(id, text, onclick, properties = {}) {
    const button = createButton(text, onclick, { id, ...properties });
    button.dataset.field = id;
    return button;
  }

  function toggleMarking() {
    isMarking = !isMarking;
    redraw();
    preview.scrollIntoView({ block: "nearest" });
  }

  function render(currentDraft, layout, redrawEditor) {
    [draft, redraw] = [currentDraft, redrawEditor];
    preview.classList.toggle("marking", isMarking);
    drawImage();
    drawMark(getDisplayedArea());
    const crop = createControl("input", draft, "crop", { id: "crop", type: "checkbox", checked: draft.get("crop") }, () => crop.checked);
    const controls = createElement(
      "div",
      { className: "stack" },
      createElement("div", { className: "row", role: "radiogroup", ariaLabel: "Table or belt" }, ...Object.entries(MODE_TEXTS).map(createModeField)),
      ...(draft.get("mode") === "belt" ? [createHint("Mark only the belt. An item is sorted as its middle crosses the line, which turns to lie across the belt once an item has passed.")] : []),
      createHint(isMarking ? "Drag across the table, from corner to corner." : "Nothing outside the mark is looked at or kept."),
      createRow(
        createAction("mark", "Mark the table", toggleMarking, { ariaPressed: isMarking }),
        createAction("whole", "Whole picture", () => setField("area", FULL_AREA)),
        createAction("turn", "Turn a quarter", () => setField("rotation", (draft.get("rotation") + 90) % 360)),
      ),
      createElement("div", { className: "edges" }, ...EDGE_NAMES.map(createEdgeField)),
      createElement("label", { className: "check" }, crop, "Crop a camera’s picture to the garment"),
    );
    return [passingWarning, createElement("div", { className: "columns" }, preview, controls)];
  }

  watchFrames((frame) => {
    hasFrame = frame !== null;
    // A copy, since the frame is closed after this call and a rotation must redraw a still image.
    if (frame) drawFrame(latestFrame, frame, FULL_AREA, 0);
    drawImage();
  });
  startPolling(refreshBelt, POLL_INTERVAL_MILLISECONDS);
  return mountSettingsEditor(element, { saveText: "Save table", descriptionByField: FIELD_NAMES, render });
}
