// @ts-check
// Fetches the page again and patches the differences in place, so that focus, scroll and open folds stay.

/** @type {(node: Node) => string} */
const keyOf = (node) => node.nodeName + (node instanceof Element ? `#${node.id}` : "");

/**
 * Finds the old node for `wanted`. One with no id never passes one that has an id, which
 * would be removed.
 * @type {(first: ChildNode | null, wanted: Node) => ChildNode | null}
 */
function counterpart(first, wanted) {
  const hasId = (/** @type {Node} */ node) => node instanceof Element && node.id !== "";
  for (let node = first; node; node = node.nextSibling) {
    if (keyOf(node) === keyOf(wanted)) return node;
    if (hasId(node) && !hasId(wanted)) return null;
  }
  return null;
}

/**
 * Updates what a step has printed. A reader at its end follows it, and any other keeps their place.
 * A long output loses its middle as it grows, so it then stands still until they scroll to its end.
 * @type {(old: Element, text: string) => void}
 */
function patchPrinted(old, text) {
  const shown = old.textContent ?? "";
  if (text === shown) return;
  const isAtEnd = old.scrollHeight - old.scrollTop - old.clientHeight < 4;
  const isSeen = old.closest("details")?.open ?? true;
  const hasOnlyGrown = text.startsWith(shown);
  const isPaused = isSeen && !isAtEnd && !hasOnlyGrown;
  old.toggleAttribute("data-paused", isPaused);
  if (isPaused) return;
  if (hasOnlyGrown) old.append(text.slice(shown.length));
  else old.textContent = text;
  if (isAtEnd) old.scrollTop = old.scrollHeight;
}

/**
 * Scrolls each output that is new on the page, and still grows or has failed, to its end.
 * @type {() => void}
 */
function showEnds() {
  for (const printed of document.querySelectorAll("[data-follows]")) {
    printed.scrollTop = printed.scrollHeight;
    printed.removeAttribute("data-follows");
  }
}

/** @type {(old: Node, fresh: Node) => void} */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".printed")) {
    patchPrinted(old, fresh.textContent ?? "");
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @type {ChildNode | null} */
  let next = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = counterpart(next, wanted);
    if (!match) {
      old.insertBefore(wanted, next);
      continue;
    }
    // Moving a node would take its focus away, so those before it go instead.
    while (match.previousSibling && next !== match) {
      const gone = next;
      next = gone ? gone.nextSibling : null;
      gone?.remove();
    }
    next = match.nextSibling;
    patch(match, wanted);
  }
  while (next) {
    const gone = next;
    next = gone.nextSibling;
    gone.remove();
  }
}

const PAUSE_MS = 2000;
const PATIENCE_MS = 6000;
const GONE = "Is `apx board` still running? If it was started again, open the address that it printed.";
const RESTARTED = "The board was started again. Open the new address that `apx board` printed.";

let title = document.title;

/** @type {(id: string, words: string) => void} */
function announce(id, words) {
  const notice = document.getElementById(id);
  if (!notice) return;
  notice.hidden = words === "";
  if (notice.textContent !== words) notice.textContent = words;
}

/**
 * Gives what keeps the page from being current, or nothing.
 * @type {() => Promise<string>}
 */
async function update() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (answer.status === 403) return RESTARTED;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const [old, fresh] = [document.querySelector("main"), page.querySelector("main")];
  if (!old || !fresh) return GONE;
  patch(old, fresh);
  showEnds();
  title = page.title;
  return "";
}

/** @type {() => Promise<void>} */
async function refresh() {
  const problem = await update().catch(() => GONE);
  const clock = document.querySelector("main")?.dataset.clock;
  announce("offline", problem && `Not updated${clock ? ` since ${clock}` : ""}. ${problem}`);
  document.title = problem ? `Not updating · ${title}` : title;
  // A tab in the background shows only its title.
  const timer = setTimeout(wake, document.hidden ? PAUSE_MS * 15 : PAUSE_MS);
  document.addEventListener("visibilitychange", wake);
  /** @type {() => void} */
  function wake() {
    clearTimeout(timer);
    document.removeEventListener("visibilitychange", wake);
    void refresh();
  }
}

/** @type {(button: Element) => Promise<void>} */
async function copy(button) {
  try {
    await navigator.clipboard.writeText(button.textContent ?? "");
    announce("copied", "Copied");
  } catch {
    getSelection()?.selectAllChildren(button);
    announce("copied", "The browser would not copy it, so it is selected");
  }
  setTimeout(() => announce("copied", ""), PAUSE_MS);
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button.copy");
  if (button) void copy(button);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("#search input");
  if (event.key !== "/" || !(search instanceof HTMLInputElement) || event.target === search) return;
  event.preventDefault();
  search.select();
  search.focus();
});

showEnds();
setTimeout(refresh, PAUSE_MS);
