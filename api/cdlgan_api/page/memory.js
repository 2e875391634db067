// What this tab keeps for whoever is signed in: ticks, drafts and scroll positions.

import { onSignOut } from "./key.js";

const NAME = `memory ${location.pathname}`;
const all = () => JSON.parse(sessionStorage.getItem(NAME)) ?? {};

export const recall = (name) => all()[name];
/** With no `value`, it is forgotten. */
export const remember = (name, value) =>
  sessionStorage.setItem(NAME, JSON.stringify({ ...all(), [name]: value }));

onSignOut(() => sessionStorage.removeItem(NAME));
