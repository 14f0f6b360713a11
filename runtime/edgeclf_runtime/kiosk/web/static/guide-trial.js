// The guide's step that shows the bin of a garment on the table.

import { drawFrame, startCameraUpload, watchFrames } from "./camera.js";
import { $, requestJson, setText, showToast, sleep, withErrorToast } from "./common.js";
import { startPolling } from "./tasks.js";

const POLL_MILLISECONDS = 1000;

function describeScreen({ mode, trouble, item, classes, bins }) {
  if (mode === "blind") return { headline: "No camera", detail: trouble };
  if (mode === "looking") return { headline: "Looking…", detail: "Take your hands away." };
  if (mode !== "item") return { headline: "Ready", detail: "Lay a garment down flat, and take your hands away." };
  const bin = bins.find(({ name }) => name === item.bin);
  const classTitle = classes.find(({ name }) => name === item.label)?.title;
  if (bin) return { headline: bin.title, detail: classTitle === bin.title ? "" : classTitle, bin };
  if (classTitle && !item.question) return { headline: "No bin", detail: `Go back, and give ${classTitle} a bin.` };
  const headline = item.question === "spot_check" ? "Spot check" : "Not sure";
  return { headline, detail: "It saw the garment. On the sorting screen you would now tap the class, which teaches it." };
}

function showResult({ headline, detail, bin }) {
  const result = $("#trial-result");
  Object.assign(result.style, { background: bin?.colour ?? "", color: bin?.text_colour ?? "" });
  setText(result.firstElementChild, headline);
  setText(result.lastElementChild, detail ?? "");
}

async function refreshModelHint() {
  const { request } = await requestJson("/api/model/choice");
  setText($("#trial-model"), request ? `${request.model} is not ready yet, so the earlier model answers. Step 3 and Setup show its progress.` : "");
}

export function mountTrial(section) {
  let screen = null;
  watchFrames((frame) => screen && drawFrame($("#trial-view"), frame, screen.view.area, screen.view.rotation));
  $("#empty").onclick = withErrorToast(async () => {
    await requestJson("/api/empty", {});
    showToast("This is now the empty table.");
  });

  async function refreshResult() {
    try {
      screen = await requestJson(screen ? `/api/screen?after=${screen.version}` : "/api/screen");
      showResult(describeScreen(screen));
      if (screen.browser_camera) startCameraUpload();
    } catch (error) {
      showResult({ headline: "Kiosk offline", detail: error.message });
      await sleep(POLL_MILLISECONDS);
    }
  }
  startPolling(refreshResult, 0, () => !section.hidden); // A long poll needs no interval.
  startPolling(refreshModelHint, POLL_MILLISECONDS, () => !section.hidden);
}
