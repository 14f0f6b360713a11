// The page's copy of /api/layout, which its editors share.

import { requestJson } from "../common.js";
import { createQueue, retryUntilSuccess } from "../tasks.js";

const enqueue = createQueue();
const listeners = [];
let layout = null;

async function loadLayout() {
  layout = await requestJson("/api/layout");
  for (const listener of listeners) listener(layout);
  return layout;
}

/** Runs `task` after the earlier tasks, so that neither two saves nor a save and a load overlap. */
export const enqueueTask = (task) => enqueue(() => task(loadLayout));

export const refreshLayout = () => enqueueTask(loadLayout);

/** Calls `listener` with the layout now if it is loaded, and after each load. */
export function onLayout(listener) {
  listeners.push(listener);
  if (layout) listener(layout);
  else if (listeners.length === 1) retryUntilSuccess(refreshLayout);
}

// Another tab may have saved. A failure is harmless here, since each save loads again.
document.addEventListener("visibilitychange", () => layout && !document.hidden && refreshLayout().catch(() => {}));
