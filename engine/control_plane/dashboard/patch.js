// Brings a part of the page up to date in place, so that focus, clicks and selections outlast it.

const POINTER_RESTS_MS = 3000;

/** @type {{target: Node | null, at: number, isDown: boolean}} */
const pointer = { target: null, at: 0, isDown: false };
for (const type of ["pointermove", "pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, (event) => Object.assign(pointer,
    { target: event.target, at: Date.now(), isDown: /** @type {PointerEvent} */ (event).buttons !== 0 }));
}

/** @param {Node} node Nodes with the same name stand for the same thing. */
const nameOf = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : null}`;

/** @param {Node} old @param {Node} fresh */
function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of Array.from(fresh.attributes)) old.setAttribute(name, value);
  patchChildren(old, Array.from(fresh.childNodes));
}

/**
 * A child that has the focus is neither moved nor removed, since it would lose it.
 * @param {Element} parent @param {Node[]} children
 */
export function patchChildren(parent, children) {
  /** @type {Map<string, Node[]>} */
  const unused = new Map();
  for (const old of Array.from(parent.childNodes).reverse()) {
    if (!unused.has(nameOf(old))) unused.set(nameOf(old), []);
    unused.get(nameOf(old))?.push(old);
  }
  const wanted = children.map((fresh) => {
    const old = unused.get(nameOf(fresh))?.pop();
    if (old) patchNode(old, fresh);
    return old || fresh;
  });
  const hasFocus = (/** @type {Node} */ node) => node.contains(document.activeElement);
  for (const old of [...unused.values()].flat()) if (!hasFocus(old)) parent.removeChild(old);
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || hasFocus(node)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Leaves the element as it is, and says so, while an operator has text selected in it or is about to click in it.
 * @param {Element} element @param {Node[]} children
 */
export function patch(element, children) {
  const selection = document.getSelection();
  const isAimedAt = element.querySelector("button") !== null && element.contains(pointer.target) &&
    (pointer.isDown || Date.now() - pointer.at < POINTER_RESTS_MS);
  const isHeld = isAimedAt || (selection !== null && !selection.isCollapsed && element.contains(selection.anchorNode));
  (element.closest("section") || element).classList.toggle("paused", isHeld);
  if (!isHeld) patchChildren(element, children);
}
