// What works the same whichever run is open: shortcuts, dialogs, the theme and the drawer.

import { exported } from "./api.js";
import { byId } from "./dom.js";
import { isTyping } from "./opening.js";

export const showDrawer = (isOpen) => (byId("menu").ariaExpanded = isOpen);

function setUpTheme(onChange) {
  const { dataset } = document.documentElement;
  // A file may be opened where storage is forbidden, so only the served page remembers.
  const memory = exported ? {} : localStorage;
  if (memory.theme) dataset.theme = memory.theme;
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    memory.theme = dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    onChange();
  });
}

export function setUpControls(waterfall, runList) {
  setUpTheme(() => waterfall.ruler.draw());
  byId("show-keys").addEventListener("click", () => byId("keys-dialog").showModal());
  for (const button of document.querySelectorAll("dialog .close")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
  document.addEventListener("click", ({ target }) => {
    if (target.closest("#menu")) {
      showDrawer(true);
      byId("runs").focus();
    } else if (target.closest("main")) showDrawer(false);
  });

  const press = (id) => () => byId(id)?.click();
  const inSteps = (action) => () => {
    if (byId("run").hidden) return;
    action();
    byId("steps").focus();
  };
  const shortcuts = {
    j: inSteps(() => waterfall.move("ArrowDown")),
    k: inSteps(() => waterfall.move("ArrowUp")),
    n: inSteps(() => waterfall.selectProblem(1)),
    p: inSteps(() => waterfall.selectProblem(-1)),
    b: inSteps(press("first-bad")),
    z: inSteps(() => waterfall.zoomToSelected()),
    0: inSteps(() => waterfall.ruler.zoom(null)),
    "/": () => byId("step-search").select(),
    "?": press("show-keys"),
    t: press("theme"),
    ...(!exported && {
      d: inSteps(press("diagnose")),
      o: press("open-trace"),
      "]": () => runList.move("ArrowDown"),
      "[": () => runList.move("ArrowUp"),
    }),
  };
  document.addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]")) return;
    if (event.key === "Escape") {
      showDrawer(false);
      if (!event.target.value || !isTyping(event)) byId("steps").focus();
    }
    // Many layouts reach the brackets only through AltGr, which also reports Ctrl and Alt.
    const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (isChord || isTyping(event) || !Object.hasOwn(shortcuts, event.key)) return;
    event.preventDefault();
    shortcuts[event.key]();
  });
}
