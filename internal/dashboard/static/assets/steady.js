// Keeping what the pointer is on where it is, while the figures go on changing.

/** A table that is held still takes no new rows past this many. */
const mostRows = 100;

/**
 * Gives next's rows the order that the table under the pointer has now. Rows that have gone stay, struck out,
 * and new ones come last.
 * @param {HTMLElement} root @param {DocumentFragment} next
 */
export function keepRows(root, next) {
  const table = root.querySelector("table:hover");
  const rows = [...(table?.querySelectorAll("tbody > tr[id]") ?? [])];
  const section = table?.closest("section[id]");
  const twin = section && next.getElementById(section.id);
  if (!table || !twin || rows.length === 0) return;

  const coming = new Map([...twin.querySelectorAll("tbody > tr")].map((row) => [row.id, row]));
  const kept = rows.map((row) => coming.get(row.id) ?? gone(row));
  for (const row of rows) coming.delete(row.id);
  if (!twin.querySelector("table")) twin.querySelector("h2")?.after(table.cloneNode(true));
  twin.querySelector("tbody")?.replaceChildren(...[...kept, ...coming.values()].slice(0, mostRows));
}

/** @param {Element} row */
function gone(row) {
  const copy = /** @type {Element} */ (row.cloneNode(true));
  copy.classList.add("gone");
  return copy;
}

/**
 * Runs a change, and makes up for whatever it adds or takes away above the pointer.
 * @param {HTMLElement} root @param {() => void} change
 */
export function keepPlace(root, change) {
  const aim = [...root.querySelectorAll(":is(tr, button, article, section):hover")].at(-1);
  if (!aim) {
    if (!root.matches(":hover")) root.style.marginBlock = "";
    return change();
  }
  const top = aim.getBoundingClientRect().top;
  change();
  const drift = () => (aim.isConnected ? aim.getBoundingClientRect().top - top : 0);
  scrollBy(0, drift());
  // The page has no more to scroll, so give it some.
  const rest = drift();
  if (rest <= -1) root.style.marginTop = `${(parseFloat(root.style.marginTop) || 0) - rest}px`;
  if (rest >= 1) {
    root.style.marginBottom = `${innerHeight}px`;
    scrollBy(0, drift());
  }
}
