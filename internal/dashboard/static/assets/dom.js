// Changing the page without disturbing whoever is using it.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Shows a message, or hides it if it is empty. Screen readers hear only changes.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function say(element, text) {
  element.hidden = text === "";
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes root's contents like next's, and keeps the focus, the selection and what is unfolded.
 * @param {HTMLElement} root
 * @param {DocumentFragment} next
 */
export function update(root, next) {
  for (const time of next.querySelectorAll("time")) time.textContent = localTime(new Date(time.dateTime));
  const focused = document.activeElement;
  patchChildren(root, next);
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : root).focus({preventScroll: true});
  }
}

/**
 * Returns the names and values of a form's fields.
 * @param {HTMLFormElement} form
 */
export function fieldsOf(form) {
  return [...new FormData(form)].map(([name, value]) => [name, String(value)]);
}

/** @param {Date} date */
export function localTime(date) {
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {dateStyle: today ? undefined : "medium", timeStyle: "medium"});
}

/**
 * A button is known by what it does, so that the one with the focus never turns into another.
 * @param {Node} node
 */
function idOf(node) {
  if (node instanceof HTMLButtonElement) return node.id || `${Object.keys(node.dataset)[0]} ${node.dataset.undo}`;
  return node instanceof Element ? node.id : "";
}

/** @param {Node} old @param {Node} next */
function patchChildren(old, next) {
  const byID = new Map([...old.childNodes].map((child) => [idOf(child), child]));
  const wanted = new Set([...next.childNodes].map(idOf));
  for (const [id, child] of byID) if (id && !wanted.has(id)) child.remove();

  let at = old.firstChild;
  for (const child of [...next.childNodes]) {
    const id = idOf(child);
    const twin = id ? byID.get(id) : at;
    byID.delete(id);
    if (!twin || twin.nodeName !== child.nodeName || idOf(twin) !== id) {
      old.insertBefore(child, at);
      continue;
    }
    if (twin === at) at = at.nextSibling;
    else old.insertBefore(twin, at);
    patch(twin, child);
  }
  while (at) {
    const stale = at;
    at = at.nextSibling;
    stale.remove();
  }
}

/** @param {Node} old @param {Node} next */
function patch(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const {name, value} of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, next);
}
