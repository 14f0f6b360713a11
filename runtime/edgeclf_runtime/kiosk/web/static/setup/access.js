// The cards for the manager's PIN and for phones.

import { mountPhonesCard } from "../access/phones-card.js";
import { mountPinCard } from "../access/pin-card.js";
import { addCard } from "./cards.js";

mountPinCard(addCard("Manager’s PIN", "pin"));
mountPhonesCard(addCard("Phones", "phones"));
