// Makes a double tap on any button or link act once. A control with `data-repeatable` is exempt.

const DOUBLE_TAP_MILLISECONDS = 500;
const DOUBLE_TAP_PIXELS = 24;

let previousClick = null;
let expiryTimer;

const getPoint = (event) => (event.detail > 0 ? [event.clientX, event.clientY] : null);

function startInterval(click) {
  previousClick = click;
  document.documentElement.dataset.debouncing = "";
  clearTimeout(expiryTimer);
  expiryTimer = setTimeout(() => {
    previousClick = null;
    delete document.documentElement.dataset.debouncing;
  }, DOUBLE_TAP_MILLISECONDS);
}

/** The position is compared too, since the first tap may have moved another control under the finger. */
function isRepeat(control, point) {
  if (!previousClick) return false;
  if (control === previousClick.control) return true;
  if (!point || !previousClick.point) return false;
  return Math.hypot(point[0] - previousClick.point[0], point[1] - previousClick.point[1]) < DOUBLE_TAP_PIXELS;
}

function cancelEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function filterClick(event) {
  const control = event.target.closest("button, a");
  if (!control || "repeatable" in control.dataset) return;
  const point = getPoint(event);
  if (control.ariaBusy === "true" || isRepeat(control, point)) cancelEvent(event);
  else startInterval({ control, point });
}

/** Runs `task`. The button that caused `event` ignores clicks until the task has settled. */
export async function runExclusively(event, task) {
  const control = event?.type === "click" ? event.target.closest("button") : event?.submitter;
  if (!control || "repeatable" in control.dataset) return task();
  const click = { control, point: getPoint(event) };
  control.ariaBusy = true;
  try {
    return await task();
  } finally {
    control.ariaBusy = null;
    // A slow response re-renders the page just as an impatient second tap arrives.
    if (!control.checkVisibility()) startInterval(click);
  }
}

addEventListener("click", filterClick, { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && cancelEvent(event), { capture: true });
