// The dialog that asks before a change is made.

import {find} from "./dom.js";
import {sign} from "./server.js";

/** @typedef {{reason: string, rate: number, restore: boolean}} Answer */

/**
 * Resolves to nothing if the person declines.
 * @param {string} verb @param {string} question
 * @param {string} [back] what an undo could bring back
 * @returns {Promise<Answer | undefined>}
 */
export function confirm(verb, question, back = "") {
  const dialog = find("#confirm", HTMLDialogElement);
  const rate = find("#pace input", HTMLInputElement);
  const reason = find('#confirm [name="reason"]', HTMLInputElement);
  const restore = find("#restore input", HTMLInputElement);
  find("#question", HTMLElement).textContent = question;
  find("#agree", HTMLElement).textContent = verb;
  find("#pace", HTMLElement).hidden = rate.disabled = verb !== "Replay";
  find("#why", HTMLElement).hidden = verb === "Apply"; // its reason is its incident
  find("#restore", HTMLElement).hidden = back === "";
  find("#restore span", HTMLElement).textContent = `Bring back ${back}`;
  reason.value = "";
  restore.checked = back !== "";
  sign(dialog);
  dialog.showModal();
  // The close event comes a frame late, and could answer the next question.
  return new Promise((resolve) => {
    dialog.onsubmit = () => resolve({reason: reason.value.trim(), rate: rate.valueAsNumber, restore: restore.checked});
    const decline = () => {
      dialog.close();
      resolve(undefined);
    };
    find("#decline", HTMLButtonElement).onclick = decline;
    dialog.addEventListener("cancel", decline, {once: true});
  });
}
