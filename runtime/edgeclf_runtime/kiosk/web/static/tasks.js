// Polling, retrying and serializing asynchronous tasks.

import { showToast, sleep } from "./common.js";

const RETRY_MILLISECONDS = 1500;
const INACTIVE_POLL_MILLISECONDS = 250;

/** Calls `refresh` now and at intervals, while `isActive()`. A failure is ignored, since the next call repeats the request. */
export async function startPolling(refresh, intervalMilliseconds, isActive = () => true) {
  for (;;) {
    while (!isActive()) await sleep(INACTIVE_POLL_MILLISECONDS);
    await refresh().catch(() => {});
    await sleep(intervalMilliseconds);
  }
}

/** For a page's first load, which may meet a restarting kiosk. Each failure is shown. */
export async function retryUntilSuccess(task) {
  for (;;) {
    try {
      return await task();
    } catch (error) {
      showToast(error.message, true);
      await sleep(RETRY_MILLISECONDS);
    }
  }
}

/** Returns a function that runs a task after the earlier ones have settled, and returns its promise. */
export function createQueue() {
  let tail = Promise.resolve();
  return (task) => {
    const result = tail.then(task);
    tail = result.catch(() => {});
    return result;
  };
}

/** Wraps `render` so that it runs only for a changed value, which keeps the focus. */
export function skipUnchanged(render) {
  let previousJson;
  return (value) => {
    if (JSON.stringify(value) === previousJson) return;
    previousJson = JSON.stringify(value);
    render(value);
  };
}
