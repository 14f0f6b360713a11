// The live view, and sending the browser's own camera to the kiosk.

import { sleep, showToast } from "./common.js";

const FRAME_MILLISECONDS = 100;
const TIMEOUT_MILLISECONDS = 5000;
const RETRY_MILLISECONDS = 3000;

/** Calls `onFrame` with each new frame, or with null when there is none. One request is in flight at a time. */
export async function watchFrames(onFrame) {
  let etag = null;
  for (;;) {
    const frameDelay = sleep(FRAME_MILLISECONDS);
    try {
      if (!document.hidden) {
        const headers = etag ? { "If-None-Match": etag } : {};
        const response = await fetch("/api/frame", { headers, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
        if (response.status !== 304) {
          const frame = response.status === 200 ? await createImageBitmap(await response.blob()) : null;
          etag = response.headers.get("ETag");
          onFrame(frame);
          frame?.close();
        }
      }
    } catch {
      etag = null;
      onFrame(null);
      await sleep(500);
    }
    await frameDelay;
  }
}

/** Paints that area of the frame upright, and leaves the context in the frame's own 0-to-1 coordinates. */
export function drawFrame(canvas, frame, [left, top, right, bottom], rotation) {
  const context = canvas.getContext("2d");
  if (!frame) {
    context.reset();
    return context;
  }
  const scale = Math.min(1, 720 / Math.max(frame.width * (right - left), frame.height * (bottom - top)));
  const [width, height] = [frame.width * (right - left) * scale, frame.height * (bottom - top) * scale];
  [canvas.width, canvas.height] = rotation % 180 ? [height, width] : [width, height];
  context.translate(canvas.width / 2, canvas.height / 2);
  context.rotate((rotation * Math.PI) / 180);
  context.scale(frame.width * scale, frame.height * scale);
  context.translate(-(left + right) / 2, -(top + bottom) / 2);
  context.drawImage(frame, 0, 0, 1, 1);
  return context;
}

export const CAMERA_ID_KEY = "cameraId";
export const isLocalBrowser = /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);

let isUploadRequested = false;
let claim = null;
let isHoldingCamera = false;

export function startCameraUpload() {
  // A viewer on another computer must not replace the table with their own webcam.
  if (isUploadRequested || !isLocalBrowser) return;
  isUploadRequested = true;
  claimCamera(true);
}

/** One tab at a time has the camera. The front tab steals the lock, other visible tabs queue, and a hidden tab releases it. */
function claimCamera(isFrontTab) {
  claim?.abort();
  isHoldingCamera = false;
  if (!isUploadRequested || document.hidden) return;
  const { signal } = (claim = new AbortController());
  const holdCamera = async () => {
    isHoldingCamera = !signal.aborted;
    while (!signal.aborted) await uploadFrames(signal).catch(showCameraError);
  };
  navigator.locks.request("camera", isFrontTab ? { steal: true } : { signal }, holdCamera).catch(() => signal.aborted || claimCamera(false));
}

document.addEventListener("visibilitychange", () => claimCamera(true));
addEventListener("focus", () => isHoldingCamera || claimCamera(true));

async function showCameraError(error) {
  const isMissing = ["OverconstrainedError", "NotFoundError"].includes(error.name);
  showToast(isMissing ? "The camera was not found. Plug it in, or choose the camera again on Setup." : `The browser's camera: ${error.message}`, true);
  await sleep(RETRY_MILLISECONDS);
}

async function uploadFrames(signal) {
  const cameraId = localStorage.getItem(CAMERA_ID_KEY);
  const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, deviceId: cameraId ? { exact: cameraId } : undefined } });
  const [track] = stream.getVideoTracks();
  signal.addEventListener("abort", () => track.stop()); // At once, since a hidden tab's timers are throttled.
  try {
    const video = Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
    await video.play();
    const canvas = document.createElement("canvas");
    while (!signal.aborted && cameraId === localStorage.getItem(CAMERA_ID_KEY)) {
      if (track.readyState !== "live") throw new Error("it has stopped.");
      const frameDelay = sleep(FRAME_MILLISECONDS);
      if (!track.muted) await uploadFrame(video, canvas);
      await frameDelay;
    }
  } finally {
    track.stop();
  }
}

async function uploadFrame(video, canvas) {
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  canvas.getContext("2d").drawImage(video, 0, 0);
  const body = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
  const response = await fetch("/api/frame", { method: "POST", body, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) }).catch(() => sleep(500));
  // The kiosk has switched to another source, which may need this device.
  if (response?.status === 409) {
    isUploadRequested = false;
    claimCamera(false);
  }
}
