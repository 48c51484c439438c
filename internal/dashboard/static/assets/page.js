// What the page's buttons do. A button says which action it is in a data attribute.

import {confirm} from "./confirm.js";
import {find, say} from "./dom.js";
import {InterventionForm} from "./form.js";
import {LiveView} from "./live.js";
import {changeTimeout, explain, progress, request, within} from "./server.js";
import {keepPlace} from "./steady.js";

class Page {
  view = new LiveView();
  form = new InterventionForm((text, level) => this.done(text, level));
  outcome = find("#outcome", HTMLElement);
  fading = 0;
  /** How many replays this page has under way. */
  replaying = 0;

  start() {
    this.view.start();
    addEventListener("hashchange", () => this.outcome.matches(".bad, .warn") && say(this.outcome, ""));
    document.addEventListener("click", ({target}) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.act({...target.dataset}).catch((error) => this.done(explain(error), "bad"));
    });
  }

  /** @param {Record<string, string | undefined>} button */
  async act({intervene, undo, apply, replay, stop, ask = "", what = "", back = ""}) {
    if (intervene) this.form.open(JSON.parse(intervene));
    if (undo) await this.undo(undo, what, back, ask);
    if (replay) await this.replay(JSON.parse(replay), ask);
    if (apply && (await confirm("Apply", ask))) {
      await change("POST", `v1/incidents/${encodeURIComponent(apply)}/apply`);
      this.done(`Applied: ${ask}`, "ok");
    }
    if (stop) {
      await change("DELETE", `v1/jobs/replays/${encodeURIComponent(stop)}`);
      if (this.replaying === 0) this.done("The replay is stopping. The rest stay held.", "ok");
    }
  }

  /** @param {string} id @param {string} what @param {string} back @param {string} warning */
  async undo(id, what, back, warning) {
    const answer = await confirm("Undo", `Undo ${what}? ${warning}`, back);
    if (!answer) return;
    await change("DELETE", `v1/interventions/${encodeURIComponent(id)}?restore=${answer.restore}`, answer.reason);
    this.done(`Undone: ${what}.${answer.restore ? ` Back in force: ${back}.` : ""}`, "ok");
  }

  /** @param {object} filter @param {string} question */
  async replay(filter, question) {
    const answer = await confirm("Replay", question);
    if (!answer) return;
    const {rate, reason} = answer;
    let done = 0;
    this.replaying++;
    this.report("Replaying. Closing this page stops it, and the rest stay held.", "");
    try {
      const response = await request("v1/jobs/replay", {method: "POST", json: {...filter, rate}, reason});
      for await (const p of progress(response)) {
        if (p.finished || p.error) return this.done(...replayed(p));
        if (done === 0) this.view.resume(true);
        done = p.done;
      }
    } catch (error) {
      if (done === 0) throw error;
    } finally {
      this.replaying--;
    }
    this.done(`The replay broke off after ${jobs(done)} or more. The rest stay held; replay again to carry on.`, "bad");
  }

  /** @param {string} text @param {string} level */
  report(text, level) {
    clearTimeout(this.fading);
    keepPlace(this.view.main, () => {
      this.outcome.className = `note ${level}`;
      say(this.outcome, text);
    });
  }

  /** @param {string} text @param {string} level */
  done(text, level) {
    this.report(text, level);
    if (level === "ok") this.fading = setTimeout(() => this.report("", ""), 15000);
    this.view.resume(true);
  }
}

/** @param {string} method @param {string} path @param {string} [reason] */
function change(method, path, reason) {
  return request(path, {method, reason, signal: within(changeTimeout)});
}

/** @param {number} n */
const jobs = (n) => `${n.toLocaleString("en")} ${n === 1 ? "job" : "jobs"}`;

/**
 * Words the last line of a replay, with its level.
 * @param {import("./server.js").Progress} p
 * @returns {[string, string]}
 */
function replayed({done, skipped, stopped, error}) {
  if (stopped) return [`The replay was ${error} after ${jobs(done)}. The rest stay held.`, "warn"];
  if (error) return [`The replay failed after ${jobs(done)}: ${error}`, "bad"];
  if (skipped) return [`Replayed ${jobs(done)}. A quarantine still holds ${jobs(skipped)}: undo it first.`, "bad"];
  return done === 0 ? ["No such job is held any more.", "warn"] : [`Replayed ${jobs(done)}.`, "ok"];
}

new Page().start();
