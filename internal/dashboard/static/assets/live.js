// Keeping the chosen view up to date.

import {fieldsOf, find, localTime, say, update} from "./dom.js";
import {forgetToken, fragment, hasToken, Refusal, setToken} from "./server.js";
import {keepPlace, keepRows} from "./steady.js";

// In milliseconds. The first two add up to how soon the page says that a node has frozen.
const interval = 700;
const overdue = 1800;
const patience = 10000;

export class LiveView {
  main = find("main", HTMLElement);
  signIn = find("#sign-in", HTMLFormElement);
  pause = find("#pause", HTMLButtonElement);
  connection = find("#connection", HTMLElement);
  notes = find("#notes", HTMLElement);
  holder = find("#holder", HTMLElement);
  signOut = find("#sign-out", HTMLButtonElement);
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
    this.signOut.addEventListener("click", () => {
      forgetToken();
      this.resume();
    });
    // A view's form filters it, through the address.
    this.main.addEventListener("submit", (event) => {
      event.preventDefault();
      const fields = fieldsOf(/** @type {HTMLFormElement} */ (event.target)).filter(([, value]) => value !== "");
      location.hash = `${location.hash.split("?")[0]}?${new URLSearchParams(fields)}`;
    });
    this.refresh();
  }

  paused() {
    return this.pause.ariaPressed === "true";
  }

  freeze() {
    this.pause.ariaPressed = "true";
    this.stop();
    keepPlace(this.main, () => this.warn("Paused."));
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
    const [hash, query = ""] = location.hash.split("?");
    const link = this.links.find((a) => a.getAttribute("href") === hash) ?? this.links[0];
    for (const a of this.links) a.ariaCurrent = a === link ? "page" : null;
    const view = `${String(link.getAttribute("href")).slice(1)}?${query}`;

    const loading = (this.loading = new AbortController());
    this.timer = setTimeout(() => {
      this.lose("The server is not answering.");
      this.timer = setTimeout(() => loading.abort(), patience);
    }, overdue);
    try {
      const next = await fragment(`dashboard/${view}${fresh ? "&fresh" : ""}`, {signal: loading.signal});
      if (this.loading !== loading) return;
      keepPlace(this.main, () => this.show(view, next, fresh));
    } catch (error) {
      if (this.loading !== loading) return;
      if (error instanceof Refusal && error.status === 401) return this.askForToken();
      this.lose(`Disconnected${error instanceof Refusal ? `: ${error.message}` : " from the server"}. Trying again.`);
    }
    clearTimeout(this.timer);
    // A tab that nobody is looking at keeps only its title up to date.
    this.timer = setTimeout(() => this.refresh(), document.hidden ? 10000 : interval);
  }

  /** @param {string} view @param {DocumentFragment} next @param {boolean} [fresh] */
  show(view, next, fresh) {
    if (view !== this.shown) this.main.replaceChildren();
    if (!fresh) keepRows(this.main, next);
    this.frame(next);
    update(this.main, next);
    this.shown = view;
    this.shownAt = new Date();
    this.signIn.hidden = true;
    this.warn("");
    document.title = `${this.main.querySelector("h1")?.textContent} · Heatsink`;
  }

  /**
   * Takes from a view the parts that belong around it.
   * @param {DocumentFragment} next
   */
  frame(next) {
    const [notes, holder] = [next.getElementById("notes"), next.getElementById("holder")];
    notes?.remove();
    holder?.remove();
    const contents = new DocumentFragment();
    contents.append(...(notes?.children ?? []));
    update(this.notes, contents);
    say(this.holder, holder?.textContent ?? "");
    document.body.classList.toggle("named", !this.holder.hidden);
    document.body.classList.toggle("viewer", holder?.hasAttribute("data-viewer") ?? true);
    this.signOut.hidden = !hasToken();
  }

  /** @param {string} why */
  lose(why) {
    keepPlace(this.main, () => this.warn(why));
    document.title = "Disconnected · Heatsink";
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
    this.frame(new DocumentFragment());
    this.shownAt = undefined;
    this.warn("");
    say(find("#sign-in-problem", HTMLElement), hasToken() ? "That token is wrong." : "");
    this.signIn.hidden = false;
    find("#sign-in input", HTMLInputElement).focus();
  }
}
