// The kiosk serves this at the address of a locked page.

import { requestUnlock } from "./unlock.js";

await requestUnlock();
location.reload();
