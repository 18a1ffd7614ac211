// Updates part of the page in place with Idiomorph, and tells Idiomorph which browser state it must keep.

import { Idiomorph } from "./vendor/idiomorph-0.8.0/idiomorph.esm.js";

// charts.js and log.js fill these elements. The server sends them empty.
const FILLED_BY_SCRIPT = "[data-chart], [data-log]";
const SEARCH_BOX = "input[type=search]";

function isOpenDropdown(element) {
  return element.matches("select:focus") && (!CSS.supports("selector(:open)") || element.matches(":open"));
}

const callbacks = {
  beforeNodeMorphed(old, fresh) {
    if (!(old instanceof Element)) return true;
    if (old.isEqualNode(fresh) || isOpenDropdown(old)) return false;
    // The default value is what `form.reset()` restores after the user has pressed Back.
    if (old.matches(SEARCH_BOX)) old.defaultValue = fresh.defaultValue;
    if (!old.matches(FILLED_BY_SCRIPT)) return true;
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    return false;
  },
  beforeAttributeUpdated(name, element) {
    return name !== "open" && !(name === "value" && element.matches(SEARCH_BOX));
  },
};

// To match a whitespace node, Idiomorph moves the elements before it, which resets their scroll position and
// text selection. Every element with an id is a block or a flex item, so the whitespace around it is invisible.
function removeWhitespaceAroundIds(root) {
  for (const element of root.querySelectorAll("[id]")) {
    if (element.parentElement.closest(FILLED_BY_SCRIPT)) continue;
    for (const node of [element.previousSibling, element.nextSibling]) {
      if (node instanceof Text && !node.data.trim()) node.remove();
    }
  }
}

export function updateInPlace(old, fresh) {
  const focused = document.activeElement;
  [old, fresh].forEach(removeWhitespaceAroundIds);
  Idiomorph.morph(old, fresh, { callbacks });
  // A table row that moves loses the focus in browsers that lack `moveBefore`.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
}
