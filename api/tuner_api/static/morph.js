// Brings an element up to date in place, so that focus, selection, scrolling and what was typed all stay.

const OWN_CONTENTS = "[data-chart], [data-log]";
const OWN_ATTRIBUTES = new Set(["open"]);

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  if (old.tagName === "SELECT" && old.matches(":focus") && isOpen(old)) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.matches(OWN_CONTENTS)) morphChildren(old, fresh);
}

function isOpen(select) {
  return !CSS.supports("selector(:open)") || select.matches(":open");
}

// A child with an id is matched by it. The others are matched in order.
function morphChildren(old, fresh) {
  const named = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  const unnamed = [...old.childNodes].filter((child) => !child.id);
  const wanted = [...fresh.childNodes].map((child) => {
    const place = child.id ? -1 : unnamed.findIndex((other) => other.nodeName === child.nodeName);
    const match = child.id ? named.get(child.id) : unnamed.splice(place, place < 0 ? 0 : 1)[0];
    if (match?.nodeName !== child.nodeName) return child;
    morph(match, child);
    return match;
  });
  const kept = new Set(wanted);
  for (const child of [...old.childNodes]) if (!kept.has(child)) child.remove();
  // Moving an element resets it, so those in order stay, and the others and the text go around them.
  let next = old.firstElementChild;
  for (const child of wanted.filter((each) => each.nodeType === Node.ELEMENT_NODE)) {
    if (child === next) next = next.nextElementSibling;
    else old.insertBefore(child, next);
  }
  wanted.reduceRight((after, child) => {
    const isPlaced = child.parentNode === old && child.nextSibling === after;
    if (child.nodeType !== Node.ELEMENT_NODE && !isPlaced) old.insertBefore(child, after);
    return child;
  }, null);
}
