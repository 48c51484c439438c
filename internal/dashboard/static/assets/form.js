// The form that previews and creates an intervention.

import {fieldsOf, find} from "./dom.js";
import {changeTimeout, explain, fragment, Refusal, sign, within} from "./server.js";

/** A preview counts every queued job, which may take this many milliseconds. */
const previewTimeout = 60000;

/** @param {HTMLLabelElement} label @param {boolean} offered whether its field is shown, and sent */
function offer(label, offered) {
  label.hidden = !offered;
  label.control?.toggleAttribute("disabled", !offered);
}

export class InterventionForm {
  dialog = find("#intervene", HTMLDialogElement);
  form = find("#intervene form", HTMLFormElement);
  kind = find("#intervene select", HTMLSelectElement);
  preview = find("#preview", HTMLElement);
  /** @type {AbortController | undefined} */
  previewing;
  creating = false;

  /** @param {(text: string, level: string) => void} created */
  constructor(created) {
    this.created = created;
    this.form.addEventListener("input", () => this.changed());
    find("#cancel", HTMLButtonElement).addEventListener("click", () => this.dialog.close());
    this.dialog.addEventListener("close", () => this.abandonPreview());
    // Enter submits through the first button, which only previews.
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.submit(event.submitter?.getAttribute("value") === "create");
    });
  }

  /** @param {Record<string, string | boolean>} values */
  open(values) {
    this.form.reset();
    for (const [name, value] of Object.entries(values)) {
      const field = /** @type {HTMLInputElement} */ (this.form.elements.namedItem(name));
      if (typeof value === "boolean") field.checked = value;
      else field.value = value;
    }
    sign(this.dialog);
    this.changed();
    this.dialog.showModal();
  }

  changed() {
    this.abandonPreview();
    this.preview.replaceChildren();
    const labels = this.form.querySelectorAll("label");
    for (const label of labels) offer(label, label.dataset.kinds?.split(" ").includes(this.kind.value) !== false);
    // A ticked box takes away the fields that it cannot go with, which a row's button may have filled in.
    const given = new FormData(this.form);
    for (const label of labels) if (given.has(label.dataset.unless ?? "")) offer(label, false);
  }

  abandonPreview() {
    this.previewing?.abort();
    this.previewing = undefined;
  }

  /** @param {boolean} create */
  async submit(create) {
    if (this.creating) return;
    this.abandonPreview();
    this.creating = create;
    const previewing = (this.previewing = new AbortController());
    const body = new URLSearchParams(fieldsOf(this.form));
    this.note(create ? "Creating…" : "Looking…", "");
    try {
      if (create) {
        const reply = await fragment("dashboard/create", {method: "POST", body, signal: within(changeTimeout)});
        this.dialog.close();
        this.created(reply.textContent ?? "", reply.firstElementChild?.className ?? "ok");
      } else {
        const signal = within(previewTimeout, previewing);
        this.preview.replaceChildren(await fragment("dashboard/preview", {method: "POST", body, signal}));
      }
    } catch (error) {
      const unanswered = !create && !(error instanceof Refusal);
      const why = unanswered ? "The server did not answer. You can try again." : explain(error);
      if (create || this.previewing === previewing) this.note(why, "bad");
    }
    this.creating &&= !create;
  }

  /** @param {string} text @param {string} level */
  note(text, level) {
    const note = Object.assign(document.createElement("p"), {className: `note ${level}`, textContent: text});
    this.preview.replaceChildren(note);
  }
}
