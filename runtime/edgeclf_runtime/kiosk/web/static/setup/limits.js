// The card of the spot check rate and the disk cap.

import { createElement } from "../common.js";
import { addCard, createRow } from "./cards.js";
import { createControl, mountSettingsEditor } from "./editor.js";

const FIELD_NAMES = { spot_checks: "the spot checks", pictures_mb: "the space for pictures" };

function render(draft) {
  const properties = { type: "number", min: 0, step: "any", required: true };
  const percentage = Number((100 * draft.get("spot_checks")).toFixed(3));
  const rate = createControl("input", draft, "spot_checks", { ...properties, name: "spot", max: 100, value: percentage }, () => rate.valueAsNumber / 100);
  const cap = createControl("input", draft, "pictures_mb", { ...properties, name: "cap", value: draft.get("pictures_mb") }, () => cap.valueAsNumber);
  return [
    createRow(createElement("label", {}, "Ask about ", rate, " % of sure items")),
    createRow(createElement("label", {}, "Keep up to ", cap, " MB of pictures")),
  ];
}

mountSettingsEditor(addCard("Spot checks and pictures", "numbers"), { saveText: "Save", descriptionByField: FIELD_NAMES, render });
