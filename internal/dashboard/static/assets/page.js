// What the page's buttons do. A button says which action it is in a data attribute.

import {find, say} from "./dom.js";
import {InterventionForm} from "./form.js";
import {LiveView} from "./live.js";
import {explain, progress, request} from "./server.js";

class Page {
  view = new LiveView();
  form = new InterventionForm((text) => this.done(text, "ok"));
  outcome = find("#outcome", HTMLElement);
  fading = 0;

  start() {
    this.view.start();
    addEventListener("hashchange", () => this.outcome.classList.contains("bad") && say(this.outcome, ""));
    document.addEventListener("click", ({target}) => {
      if (target instanceof HTMLButtonElement) this.act({...target.dataset}).catch((error) => this.done(explain(error), "bad"));
    });
  }

  /** @param {Record<string, string | undefined>} button */
  async act({intervene, undo, apply, replay, ask = ""}) {
    if (intervene) {
      this.form.open(JSON.parse(intervene));
    } else if (undo && (await this.confirm(ask, "Undo"))) {
      await request(`v1/interventions/${encodeURIComponent(undo)}`, {method: "DELETE"});
      this.done(`Intervention ${undo} is undone.`, "ok");
    } else if (apply && (await this.confirm(ask, "Apply"))) {
      await request(`v1/incidents/${encodeURIComponent(apply)}/apply`, {method: "POST"});
      this.done(`Applied: ${ask}`, "ok");
    } else if (replay && (await this.confirm(ask, "Replay"))) {
      await this.replay({...JSON.parse(replay), rate: find("#pace input", HTMLInputElement).valueAsNumber});
    }
  }

  /**
   * Rows move under the pointer, so every change is confirmed in words.
   * @param {string} question @param {string} verb
   * @returns {Promise<boolean>}
   */
  confirm(question, verb) {
    const dialog = find("#confirm", HTMLDialogElement);
    find("#question", HTMLElement).textContent = question;
    find("#agree", HTMLElement).textContent = verb;
    find("#pace", HTMLElement).hidden = find("#pace input", HTMLInputElement).disabled = verb !== "Replay";
    dialog.showModal();
    // The close event comes a frame late, and could answer the next question.
    return new Promise((resolve) => {
      dialog.onsubmit = ({submitter}) => resolve(submitter?.id === "agree");
      dialog.addEventListener("cancel", () => resolve(false), {once: true});
    });
  }

  /** @param {object} json */
  async replay(json) {
    let done = 0;
    try {
      for await (const p of progress(await request("v1/jobs/replay", {method: "POST", json}))) {
        done = p.done;
        if (p.error) return this.done(`The replay stopped after ${done} jobs: ${p.error}`, "bad");
        if (p.finished && p.skipped) {
          return this.done(`Replayed ${done}. A quarantine rule still matches ${p.skipped}, which stay held: undo the rule first.`, "bad");
        }
        if (p.finished) return this.done(`Replayed ${done} of ${p.total}.`, "ok");
        this.report(`Replaying: ${done} of ${p.total}. Closing this page stops it; the rest stay held.`, "");
      }
    } catch (error) {
      if (done === 0) throw error;
    }
    this.done(`The replay broke off after ${done} jobs or more. The rest stay held; replay again to carry on.`, "bad");
  }

  /** @param {string} text @param {string} level */
  report(text, level) {
    clearTimeout(this.fading);
    this.outcome.className = `note ${level}`;
    say(this.outcome, text);
  }

  /** @param {string} text @param {"ok" | "bad"} level */
  done(text, level) {
    this.report(text, level);
    if (level === "ok") this.fading = setTimeout(() => say(this.outcome, ""), 15000);
    this.view.resume(true);
  }
}

new Page().start();
