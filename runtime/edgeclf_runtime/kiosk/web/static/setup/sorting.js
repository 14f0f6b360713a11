// The cards of the camera, the table, the classes and the bins, in the guide's order.

import { createElement } from "../common.js";
import { mountBinEditor } from "./bins.js";
import { mountCameraChooser } from "./camera-chooser.js";
import { addCard, createRow } from "./cards.js";
import { mountClassEditor } from "./classes.js";
import { mountModelChooser } from "./model-chooser.js";
import { mountTableEditor } from "./table.js";

mountCameraChooser(addCard("Camera", "camera"));
mountTableEditor(addCard("Table", "table"));
mountModelChooser(addCard("What you sort", "selection"));
const classCard = addCard("Titles and keys", "classes");
mountClassEditor(classCard);
classCard.append(createRow(createElement("a", { className: "button", href: "/review#classes" }, "Rename, merge or remove classes")));
mountBinEditor(addCard("Bins", "bins"));
