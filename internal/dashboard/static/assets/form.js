// The form that previews and creates an intervention.

import {find} from "./dom.js";
import {explain, fragment} from "./server.js";

export class InterventionForm {
  dialog = find("#intervene", HTMLDialogElement);
  form = find("#intervene form", HTMLFormElement);
  kind = find("#intervene select", HTMLSelectElement);
  preview = find("#preview", HTMLElement);
  /** @type {AbortController | undefined} */
  previewing;
  creating = false;

  /** @param {(text: string) => void} created */
  constructor(created) {
    this.created = created;
    this.form.addEventListener("input", () => this.changed());
    find("#cancel", HTMLButtonElement).addEventListener("click", () => this.dialog.close());
    this.dialog.addEventListener("close", () => this.previewing?.abort());
    // Enter submits through the first button, which only previews.
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.submit(event.submitter?.getAttribute("value") === "create");
    });
  }

  /** @param {Record<string, string>} values */
  open(values) {
    this.form.reset();
    for (const [name, value] of Object.entries(values)) {
      /** @type {HTMLInputElement} */ (this.form.elements.namedItem(name)).value = value;
    }
    this.changed();
    this.dialog.showModal();
  }

  changed() {
    this.previewing?.abort();
    this.preview.replaceChildren();
    for (const label of this.form.querySelectorAll("label")) {
      label.hidden = label.dataset.kinds?.split(" ").includes(this.kind.value) === false;
      label.control?.toggleAttribute("disabled", label.hidden);
    }
  }

  /** @param {boolean} create */
  async submit(create) {
    if (this.creating) return;
    this.previewing?.abort();
    this.creating = create;
    const {signal} = (this.previewing = new AbortController());
    const body = new URLSearchParams([...new FormData(this.form)].map(([name, value]) => [name, String(value)]));
    this.note(create ? "Creating…" : "Looking…", "");
    try {
      if (create) {
        const reply = await fragment("dashboard/create", {method: "POST", body});
        this.dialog.close();
        this.created(reply.textContent ?? "");
      } else {
        this.preview.replaceChildren(await fragment("dashboard/preview", {method: "POST", body, signal}));
      }
    } catch (error) {
      if (create || !signal.aborted) this.note(explain(error), "bad");
    }
    this.creating &&= !create;
  }

  /** @param {string} text @param {string} level */
  note(text, level) {
    this.preview.replaceChildren(Object.assign(document.createElement("p"), {className: `note ${level}`, textContent: text}));
  }
}
