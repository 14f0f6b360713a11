// The card that uploads a model and rolls one back.

import { createElement, requestJson, withErrorToast } from "../common.js";
import { addCard, createButton, createFileButton, createRow, runWithStatus } from "./cards.js";
import { onLayout } from "./layout.js";

const summary = createElement("p", { id: "model" });
const status = createElement("p", { id: "model-result", role: "status" });
const forceButton = createButton("Deploy it anyway", null, { id: "force", hidden: true });
const rollbackButton = createButton("Go back", withErrorToast(rollBackModel), { id: "rollback", hidden: true });

async function deployModel(file, force) {
  forceButton.hidden = true;
  const query = new URLSearchParams({ name: file.name, force });
  const error = await runWithStatus(status, "Checking the model. Sorting goes on…", async () => (await requestJson(`/api/deploy?${query}`, file)).reason);
  forceButton.onclick = () => deployModel(file, true);
  forceButton.hidden = error?.status !== 409;
}

async function rollBackModel() {
  forceButton.hidden = true;
  await runWithStatus(status, "Going back…", async () => {
    const { reason } = await requestJson("/api/rollback", {});
    await drawModel();
    return reason;
  });
}

async function drawModel() {
  const model = await requestJson("/api/model");
  summary.textContent = model.model
    ? `${model.name}: ${model.labels.length} classes, ${model.precision} on ${model.backend}.`
    : "None yet. Each tap labels the item on the table.";
  Object.assign(rollbackButton, { hidden: model.previous === null, textContent: `Go back to ${model.previous}` });
}

const uploadButton = createFileButton("Upload a model", { id: "model-file", accept: ".onnx", className: "primary" }, (file) => deployModel(file, false));
addCard("Model", "model-card").append(summary, createRow(uploadButton, forceButton, rollbackButton), status);
onLayout(() => withErrorToast(drawModel)());
