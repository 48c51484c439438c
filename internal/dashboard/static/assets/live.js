// Keeping the chosen view up to date.

import {find, localTime, say, update} from "./dom.js";
import {fragment, hasToken, Refusal, setToken} from "./server.js";

const interval = 1000;
const patience = 10000;

export class LiveView {
  main = find("main", HTMLElement);
  signIn = find("#sign-in", HTMLFormElement);
  pause = find("#pause", HTMLButtonElement);
  connection = find("#connection", HTMLElement);
  links = [...document.querySelectorAll("nav a")];

  shown = "";
  /** @type {Date | undefined} */
  shownAt;
  timer = 0;
  /** @type {AbortController | undefined} */
  loading;

  start() {
    addEventListener("hashchange", () => this.resume());
    document.addEventListener("visibilitychange", () => this.paused() || this.refresh());
    this.pause.addEventListener("click", () => (this.paused() ? this.resume() : this.freeze()));
    this.signIn.addEventListener("submit", (event) => {
      event.preventDefault();
      setToken(String(new FormData(this.signIn).get("token")));
      this.signIn.reset();
      this.refresh();
    });
    this.refresh();
  }

  paused() {
    return this.pause.ariaPressed === "true";
  }

  freeze() {
    this.pause.ariaPressed = "true";
    this.stop();
    this.warn("Paused.");
  }

  /** @param {boolean} [fresh] whether it must show a change that was just made */
  resume(fresh) {
    this.pause.ariaPressed = "false";
    this.refresh(fresh);
  }

  stop() {
    clearTimeout(this.timer);
    this.loading?.abort();
    this.loading = undefined;
  }

  /** @param {boolean} [fresh] */
  async refresh(fresh) {
    this.stop();
    const link = this.links.find((a) => a.getAttribute("href") === location.hash) ?? this.links[0];
    for (const a of this.links) a.ariaCurrent = a === link ? "page" : null;
    const view = String(link.getAttribute("href")).slice(1);

    const loading = (this.loading = new AbortController());
    this.timer = setTimeout(() => loading.abort(), patience);
    try {
      const next = await fragment(`dashboard/${view}${fresh ? "?fresh" : ""}`, {signal: loading.signal});
      if (this.loading !== loading) return;
      this.show(view, next);
    } catch (error) {
      if (this.loading !== loading) return;
      if (error instanceof Refusal && error.status === 401) return this.askForToken();
      this.warn(error instanceof Refusal ? `Disconnected: ${error.message}. Trying again.` : "Disconnected from the server. Trying again.");
      document.title = "Disconnected · Heatsink";
    }
    clearTimeout(this.timer);
    // A tab that nobody is looking at keeps only its title up to date.
    this.timer = setTimeout(() => this.refresh(), document.hidden ? 10 * interval : interval);
  }

  /** @param {string} view @param {DocumentFragment} next */
  show(view, next) {
    if (view !== this.shown) this.main.replaceChildren();
    update(this.main, next);
    this.shown = view;
    this.shownAt = new Date();
    this.signIn.hidden = true;
    this.warn("");
    document.title = `${this.main.querySelector("h1")?.textContent} · Heatsink`;
  }

  /** @param {string} why the view is out of date, if it is */
  warn(why) {
    this.main.classList.toggle("stale", why !== "" && !this.paused());
    this.connection.className = this.paused() ? "note warn" : "note bad";
    say(this.connection, why && this.shownAt ? `${why} What you see is from ${localTime(this.shownAt)}.` : why);
  }

  askForToken() {
    this.stop();
    this.main.replaceChildren();
    this.shownAt = undefined;
    this.warn("");
    say(find("#sign-in-problem", HTMLElement), hasToken() ? "That token is wrong." : "");
    this.signIn.hidden = false;
    find("#sign-in input", HTMLInputElement).focus();
  }
}
