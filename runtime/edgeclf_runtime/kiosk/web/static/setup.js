// The setup page. Each of these modules adds its cards, in this order.

import "./setup/sorting.js";
import "./setup/model.js";
import "./setup/access.js";
import "./setup/backup.js";
import "./setup/limits.js";

import { startCameraUpload } from "./camera.js";
import { $, createElement, requestJson, withErrorToast } from "./common.js";
import { onLayout } from "./setup/layout.js";

for (const card of document.querySelectorAll(".card")) {
  $("#contents").append(createElement("a", { className: "button", href: `#${card.id}` }, card.querySelector("h2").textContent));
}
onLayout(withErrorToast(async () => (await requestJson("/api/screen")).browser_camera && startCameraUpload()));
