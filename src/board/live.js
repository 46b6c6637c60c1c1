// @ts-check
// Fetches the page again and patches the differences in place, so that focus, scroll and open folds stay.

/** @type {(node: Node) => string} */
const keyOf = (node) => node.nodeName + (node instanceof Element ? `#${node.id}` : "");

/** @type {(old: Node, fresh: Node) => void} */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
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
    let match = next;
    while (match && keyOf(match) !== keyOf(wanted)) match = match.nextSibling;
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

/** @type {() => Promise<void>} */
async function refresh() {
  const notice = document.getElementById("offline");
  try {
    if (document.hidden) return;
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const [old, fresh] = [document.querySelector("main"), page.querySelector("main")];
    if (!old || !fresh) throw new Error("not a page of the board");
    patch(old, fresh);
    document.title = page.title;
    if (notice) notice.hidden = true;
  } catch {
    if (notice) notice.hidden = false;
  } finally {
    setTimeout(refresh, 2000);
  }
}

setTimeout(refresh, 2000);
