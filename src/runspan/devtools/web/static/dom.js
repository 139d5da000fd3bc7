// The only way that anything enters the page. Strings become text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** Replaces an element's children. Arrays are flattened; null, undefined and false are left out. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (isShown(child)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** `selector` is "tag.class.class". Among `properties`, `style` is a map and `on…` are listeners. */
export function make(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  return children.length ? fill(element, children) : element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives `parent` these children, and leaves alone those that are in place already. */
export function arrangeChildren(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  children.forEach((child, position) => {
    const there = parent.children[position];
    if (there !== child) parent.insertBefore(child, there ?? null);
  });
}

export function icon(name, tone) {
  const svg = document.createElementNS(SVG, "svg");
  svg.ariaHidden = true;
  svg.append(document.createElementNS(SVG, "use"));
  setIcon(svg, name, tone);
  return svg;
}

export function setIcon(svg, name, tone = "") {
  svg.setAttribute("class", `icon ${tone}`);
  // Setting it rebuilds the drawing, even if the value is the same.
  if (svg.firstChild.getAttribute("href") !== `#icon-${name}`) svg.firstChild.setAttribute("href", `#icon-${name}`);
}

/** `dt` and `dd` elements for those [label, value] pairs that have a value. */
export function terms(pairs) {
  return pairs
    .filter(([, value]) => isShown(value) && value !== "")
    .map(([label, value]) => [make("dt", null, label), make("dd", null, value)]);
}

export function copyButton(label, getText) {
  const button = make("button.plain", { type: "button", "aria-label": label, title: label });
  button.hidden = !navigator.clipboard; // browsers withhold it from plain HTTP on other hosts
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(getText());
    fill(button, icon("ok", "ok"));
    setTimeout(() => fill(button, icon("copy")), 1200);
  });
  return fill(button, icon("copy"));
}

/** A `details` element whose content is built when it is first opened. */
export function disclosure(selector, summary, build) {
  const element = make(selector, null, make("summary", null, summary));
  element.addEventListener("toggle", () => fill(element, element.firstChild, build()), { once: true });
  return element;
}

/** Where a list key leads from `position`, or undefined for any other key. */
export function positionAfter(key, position, length, page) {
  const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -length, End: length };
  if (key in moves && length) return Math.max(0, Math.min(length - 1, position + moves[key]));
}
