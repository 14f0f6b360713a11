// The access modules' dialogs. Importing this loads their style sheet.

import { createElement, showModal } from "../common.js";

const styleSheet = createElement("link", { rel: "stylesheet", href: "/static/access/access.css" });
const styleSheetLoaded = new Promise((resolve) => (styleSheet.onload = styleSheet.onerror = resolve));
document.head.append(styleSheet);

export const createDialog = (title, className, ...content) => createElement("dialog", { ariaLabel: title, className: `access ${className}` }, ...content);

/** Resolves once `dialog` has closed. */
export const showDialog = (dialog) => styleSheetLoaded.then(() => showModal(dialog));
