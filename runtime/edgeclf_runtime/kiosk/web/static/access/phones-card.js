// Turns network access on and off, shows a pairing code, and signs phones out.

import { confirmAction, createElement, formatTime, requestJson, setText, showToast, sleep, withErrorToast } from "../common.js";
import { createButton, createHint, createRow } from "../setup/cards.js";
import { skipUnchanged, startPolling } from "../tasks.js";
import { createDialog, showDialog } from "./dialog.js";

const POLL_MILLISECONDS = 5000;
const PAIRING_POLL_MILLISECONDS = 1000;

function createPairingDialog({ code, addresses }) {
  const image = createElement("img", { alt: "QR code of the address and the code", className: "qr-code" });
  const address = createElement("b");
  let addressIndex = -1;
  function showNextAddress() {
    addressIndex = (addressIndex + 1) % addresses.length;
    image.src = addresses[addressIndex].qr_code;
    address.textContent = addresses[addressIndex].url;
  }
  showNextAddress();
  const instructions = createElement(
    "form",
    { method: "dialog" },
    createElement("h2", {}, "Add a phone"),
    createElement("p", {}, "On the same Wi-Fi, scan this with the phone’s camera. Or open ", address, " and type:"),
    createElement("p", { className: "code" }, code.match(/.{3}/g).join(" ")),
    createElement("p", { className: "hint" }, "The code works once, for 5 minutes."),
    createElement("div", { className: "buttons" }, addresses.length > 1 ? createButton("Try another address", showNextAddress) : null, createElement("button", {}, "Close")),
  );
  return createDialog("Add a phone", "pairing", image, instructions);
}

function describeNetwork({ network_access, is_fixed, urls, error }) {
  if (!network_access) return "Only this computer can reach the kiosk.";
  const reach = urls.length ? `Phones reach the kiosk at ${urls.join(" or ")}.` : "This computer is not on a local network. Connect it to Wi-Fi.";
  return [urls.length || !error ? reach : "", error, is_fixed ? "It was started with --host, which keeps this on." : ""].filter(Boolean).join(" ");
}

export function mountPhonesCard(element) {
  const checkbox = createElement("input", { type: "checkbox", disabled: true, onchange: withErrorToast(saveNetworkAccess) });
  const status = createElement("p", { role: "status", className: "path" });
  const addButton = createButton("Add a phone", withErrorToast(addPhone), { className: "primary", hidden: true });
  const list = createElement("ul", { className: "phones", ariaLabel: "Phones that have joined" });
  element.append(
    createElement("label", { className: "check" }, checkbox, "Let phones on this network join"),
    status,
    createHint("A phone needs a code from this page to join. Set a PIN too, or a phone that has joined can use every page."),
    list,
    createRow(addButton),
  );

  function createPhoneRow(phone) {
    const description = createElement("span", {}, phone.name, createElement("small", { className: "hint" }, `Joined ${formatTime(phone.joined)}`));
    return createElement("li", {}, description, createButton("Sign out", withErrorToast(() => signOutPhone(phone)), { ariaLabel: `Sign out ${phone.name}` }));
  }
  const renderPhones = skipUnchanged((phones) => list.replaceChildren(...phones.map(createPhoneRow)));

  async function refreshCard() {
    const state = await requestJson("/api/phones");
    Object.assign(checkbox, { checked: state.network_access, disabled: state.is_fixed });
    addButton.hidden = !state.urls.length;
    setText(status, describeNetwork(state));
    renderPhones(state.phones);
    return state;
  }

  async function saveNetworkAccess() {
    await requestJson("/api/network", { enabled: checkbox.checked }).finally(refreshCard);
  }

  async function signOutPhone({ id, name }) {
    if (!(await confirmAction("Sign out", createElement("p", {}, `Sign out ${name}? It needs a new code to join again.`)))) return;
    await requestJson(`/api/phones/${id}`, undefined, { method: "DELETE" });
    await refreshCard();
  }

  async function closeWhenCodeEnds(dialog, knownIds) {
    while (true) {
      await sleep(PAIRING_POLL_MILLISECONDS);
      if (!dialog.open) return;
      const state = await refreshCard().catch(() => null);
      if (state && !state.has_code && dialog.open) {
        const phone = state.phones.find(({ id }) => !knownIds.has(id));
        showToast(phone ? `${phone.name} has joined.` : "The code expired, or was mistyped too often. Add the phone again.", !phone);
        dialog.close();
      }
    }
  }

  async function addPhone() {
    const knownIds = new Set((await refreshCard()).phones.map(({ id }) => id));
    const dialog = createPairingDialog(await requestJson("/api/phones/code", {}));
    closeWhenCodeEnds(dialog, knownIds);
    await showDialog(dialog);
    await requestJson("/api/phones/code", undefined, { method: "DELETE" });
    await refreshCard();
  }

  startPolling(refreshCard, POLL_MILLISECONDS);
}
