// Chooses the camera from live previews.

import { CAMERA_ID_KEY, isLocalBrowser, startCameraUpload } from "../camera.js";
import { createElement, requestJson, showToast, sleep, withErrorToast } from "../common.js";
import { startPolling } from "../tasks.js";

const PREVIEW_MILLISECONDS = 250;
const LIST_MILLISECONDS = 2000;
const TIMEOUT_MILLISECONDS = 8000;

/** `runPreview` gets the tile, and runs until that leaves the document. */
function createTile(title, view, onChoose, runPreview) {
  const status = createElement("small", {}, "Connecting…");
  const button = createElement("button", { type: "button", className: "tile", onclick: withErrorToast(onChoose) }, view, createElement("b", {}, title), status);
  view.ariaHidden = "true";
  const tile = {
    button,
    isLive: false,
    isVisible: () => !document.hidden && button.checkVisibility(),
    showFailure(message) {
      tile.isLive = !message;
      status.textContent = message;
      view.style.visibility = message ? "hidden" : "";
    },
  };
  queueMicrotask(() => runPreview(tile));
  return tile;
}

async function pollPreview(tile, canvas, cameraId, isPaused) {
  while (tile.button.isConnected) {
    const frameDelay = sleep(PREVIEW_MILLISECONDS);
    try {
      if (isPaused()) tile.showFailure("Paused while the browser’s cameras show");
      else if (tile.isVisible()) {
        const response = await fetch(`/api/cameras/preview?${new URLSearchParams({ id: cameraId })}`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
        if (response.ok) {
          const frame = await createImageBitmap(await response.blob());
          [canvas.width, canvas.height] = [frame.width, frame.height];
          canvas.getContext("2d").drawImage(frame, 0, 0);
          frame.close();
        }
        tile.showFailure(response.ok ? "" : (await response.json()).error);
      }
    } catch {
      tile.showFailure("The kiosk is not answering.");
    }
    await frameDelay;
  }
}

async function streamPreview(tile, video, deviceId) {
  while (tile.button.isConnected) {
    let track = null;
    try {
      if (tile.isVisible()) {
        // The size of the upload: a browser may give a device's first size to every later stream.
        video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, deviceId: { exact: deviceId } } });
        [track] = video.srcObject.getVideoTracks();
        tile.showFailure("");
        while (tile.isVisible() && track.readyState === "live") await sleep(PREVIEW_MILLISECONDS);
      }
    } catch {
      tile.showFailure("In use. Close any other program that has it.");
    }
    track?.stop();
    await sleep(500);
  }
}

/** A browser names its cameras only after it has been allowed to use one. */
async function listBrowserCameras(mayPrompt) {
  const listDevices = async () => (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
  const devices = await listDevices();
  if (devices.every(({ label }) => label) || !mayPrompt) return devices.filter(({ deviceId }) => deviceId);
  const stream = await navigator.mediaDevices.getUserMedia({ video: true });
  return listDevices().finally(() => stream.getTracks().forEach((track) => track.stop()));
}

/** `save()` takes the only live camera if none is chosen, and otherwise throws until one is. */
export function mountCameraChooser(element) {
  const hint = createElement("p", { className: "hint" });
  const grid = createElement("div", { className: "tiles", role: "group", ariaLabel: "Cameras" });
  const notice = createElement("p", { role: "status" });
  const browserButton = createElement("button", { type: "button", className: "fit", hidden: true });
  const address = createElement("input", { required: true, maxLength: 2000, autocomplete: "off", spellcheck: false, autocapitalize: "none", inputMode: "url", placeholder: "rtsp://user:password@192.168.1.20/stream" });
  const form = createElement("form", { className: "row inline-form" }, createElement("label", {}, "A network camera’s address", address), createElement("button", {}, "Show it"));
  element.append(hint, grid, notice, browserButton, form);

  const tileByKey = new Map();
  let listing = null;
  let browserDevices = [];
  // The kiosk and the browser cannot open one device at the same time, so only one of them previews.
  let showsBrowser = null;
  let requestCount = 0;

  async function chooseCamera(id, deviceId) {
    const isChange = listing.chosen !== null;
    const previousDeviceId = localStorage.getItem(CAMERA_ID_KEY) ?? "";
    // First, so that the kiosk does not learn the empty table from the previous device.
    if (deviceId) localStorage.setItem(CAMERA_ID_KEY, deviceId);
    try {
      listing = await requestJson("/api/cameras/choice", { id }, { method: "PUT" });
    } catch (error) {
      localStorage.setItem(CAMERA_ID_KEY, previousDeviceId);
      throw error;
    }
    requestCount++; // A list that was requested earlier is out of date.
    showToast(isChange ? "Saved. Check the table’s mark." : "Saved.");
    renderTiles();
  }

  function listChoices() {
    const kioskChoices = listing.cameras.filter(({ kind }) => kind !== "browser").map(({ id, kind, title }) => ({
      key: id,
      isChosen: id === listing.chosen,
      choose: () => chooseCamera(id),
      build() {
        const canvas = createElement("canvas");
        const isPaused = () => showsBrowser && kind === "usb" && id !== listing.chosen;
        return createTile(title, canvas, this.choose, (tile) => pollPreview(tile, canvas, id, isPaused));
      },
    }));
    const browserChoices = browserDevices.map(({ deviceId, label }, index) => ({
      key: deviceId,
      isChosen: listing.chosen === "browser" && deviceId === localStorage.getItem(CAMERA_ID_KEY),
      choose: () => chooseCamera("browser", deviceId),
      build() {
        const video = createElement("video", { autoplay: true, muted: true, playsInline: true });
        return createTile(label || `Camera ${index + 1}`, video, this.choose, (tile) => streamPreview(tile, video, deviceId));
      },
    }));
    return [...kioskChoices, ...browserChoices];
  }

  function renderTiles() {
    const choices = listChoices();
    for (const [key, tile] of tileByKey) {
      if (choices.some((choice) => choice.key === key)) continue;
      tile.button.remove();
      tileByKey.delete(key);
    }
    for (const choice of choices) {
      if (!tileByKey.has(choice.key)) grid.append(tileByKey.set(choice.key, choice.build()).get(choice.key).button);
      tileByKey.get(choice.key).button.ariaPressed = String(choice.isChosen);
    }
    const isFixed = listing.fixed_source !== null;
    form.hidden = isFixed;
    browserButton.hidden = isFixed || !isLocalBrowser || (showsBrowser && !hasUsbCamera());
    browserButton.textContent = showsBrowser ? "Hide this browser’s cameras" : "Show this browser’s cameras";
    if (isFixed) hint.textContent = `The kiosk was started with --source ${listing.fixed_source}. To choose a camera here, start it without that option.`;
    else if (!isLocalBrowser && listing.chosen === "browser") hint.textContent = "The kiosk uses a camera of its own browser. To change to another of those, open this page there.";
    else hint.textContent = choices.length ? "Tap the camera that looks down at the table." : "No camera is found. Plug one in, or type an address.";
    if (listing.chosen === "browser") startCameraUpload();
  }

  const hasUsbCamera = () => listing.cameras.some(({ kind }) => kind === "usb");

  async function setBrowserPreviews(isShown) {
    showsBrowser = isShown;
    notice.textContent = isShown ? "If the browser asks, allow it to use the camera." : "";
    try {
      browserDevices = isShown ? await listBrowserCameras(true) : [];
      notice.textContent = "";
    } catch (error) {
      showsBrowser = false;
      notice.textContent = error.name === "NotAllowedError" ? "The browser may not use the camera. Allow it with the icon beside the page’s address, then try again." : `The browser cannot open a camera: ${error.message}`;
    }
    renderTiles();
  }

  async function refreshCameras() {
    const requestId = ++requestCount;
    const response = await requestJson("/api/cameras");
    if (requestId !== requestCount) return;
    listing = response;
    if (showsBrowser) browserDevices = await listBrowserCameras(false);
    renderTiles();
    const prefersBrowser = listing.chosen === "browser" || (listing.chosen === null && listing.cameras.every(({ kind }) => kind === "browser"));
    if (showsBrowser === null && isLocalBrowser && listing.fixed_source === null && prefersBrowser) setBrowserPreviews(true);
  }

  browserButton.onclick = withErrorToast(() => setBrowserPreviews(!showsBrowser));
  form.onsubmit = withErrorToast(async () => {
    await requestJson("/api/cameras/network", { address: address.value });
    form.reset(); // It may hold a password.
    await refreshCameras();
  });
  startPolling(refreshCameras, LIST_MILLISECONDS, () => !document.hidden && element.checkVisibility()); // Each tile reports a kiosk that is down.

  return {
    async save() {
      if (listing === null) await refreshCameras();
      if (listing.fixed_source !== null || listing.chosen !== null) return;
      const liveChoices = listChoices().filter(({ key }) => tileByKey.get(key)?.isLive);
      if (liveChoices.length !== 1) throw new Error("Tap a camera first.");
      await liveChoices[0].choose();
    },
  };
}
