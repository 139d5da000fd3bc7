// The tree of steps. Only the rows in view exist, so a run's length costs nothing to scroll.

import { arrangeChildren, byId, fill, positionAfter } from "./dom.js";
import { counted, stepTitle } from "./format.js";
import { Row, ROW_HEIGHT } from "./row.js";
import { Ruler } from "./ruler.js";

const SPARE_ROWS = 5;

const isProblem = (step) => Boolean(step.severity) || step.failed;

/** Steps come depth first, each with its parent's position. This adds what the tree implies. */
function linkSteps(steps) {
  steps.forEach((step, position) => {
    const above = steps[step.parent];
    Object.assign(step, { position, above, children: 0, last: position });
    step.depth = above ? above.depth + 1 : 0;
    step.rank = above ? ++above.children : 1;
  });
  for (const step of steps.toReversed()) if (step.above) step.above.last = Math.max(step.above.last, step.last);
}

export class Waterfall {
  #element = byId("steps");
  #steps = [];
  #visible = [];
  #drawn = new Map();
  #isStale = false;
  #folded = new Set();
  #matches = null;
  #largest = {};
  #firstBad = null;
  selected = null;
  stepsById = new Map();
  ruler = new Ruler(() => this.#redraw());

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.#element.addEventListener("scroll", () => this.#draw(), { passive: true });
    new ResizeObserver(() => this.#draw()).observe(this.#element);
    this.#element.addEventListener("click", ({ target }) => {
      const step = target.closest(".row")?.step;
      if (step?.children && target.closest(".fold")) this.#toggle(step);
      else if (step) this.select(step.id);
    });
    this.#element.addEventListener("keydown", (event) => {
      if (!event.altKey && !event.metaKey && this.move(event.key)) event.preventDefault();
    });
    for (const control of [byId("step-search"), byId("step-filter")]) {
      control.addEventListener("input", () => {
        this.#folded.clear();
        this.#element.scrollTop = 0;
        this.#arrange();
      });
    }
    byId("step-search").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      const [first] = this.#matches ?? [];
      if (first) this.select(first.id);
      this.#element.focus();
    });
    byId("fold-all").addEventListener("click", () => {
      const branches = this.#steps.filter((step) => step.above && step.children);
      this.#folded = new Set(this.#folded.size ? [] : branches.map((step) => step.id));
      this.#arrange();
    });
  }

  /** With `isRefresh`, the selection, folds, zoom and scroll position stay as they are. */
  show(steps, firstBad, isRefresh) {
    linkSteps(steps);
    this.#steps = steps;
    this.#firstBad = firstBad;
    this.stepsById = new Map(steps.map((step) => [step.id, step]));
    this.selected = (isRefresh && this.stepsById.get(this.selected?.id)) || null;
    const leaves = steps.filter((step) => !step.children);
    for (const figure of ["tokens", "cost"]) {
      this.#largest[figure] = leaves.reduce((most, step) => Math.max(most, step[figure] ?? 0), 0);
    }
    byId("fold-all").hidden = !steps.some((step) => step.depth > 1);
    if (!isRefresh) {
      this.#folded.clear();
      this.#clearFilters();
      this.#visible = [];
      this.#element.scrollTop = 0;
      this.ruler.zoom(null);
    }
    this.ruler.show(steps);
    this.#arrange();
  }

  /** Unfolds, drops the filters and leaves the zoom, as far as the step needs to be seen. */
  select(id) {
    const step = (this.selected = this.stepsById.get(id));
    if (!this.#visible.includes(step)) {
      for (let above = step.above; above; above = above.above) this.#folded.delete(above.id);
      this.#arrange();
    }
    if (!this.#visible.includes(step)) {
      this.#clearFilters();
      this.#arrange();
    }
    if (!this.ruler.place(step.start, step.duration)) {
      const from = Math.max(0, step.start - this.ruler.width / 4);
      this.ruler.zoom([from, from + this.ruler.width]);
    }
    const top = this.#visible.indexOf(step) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#element;
    const nearest = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
    this.#element.scrollTop = Math.abs(nearest - scrollTop) > 2 * ROW_HEIGHT ? top - clientHeight / 2 : nearest;
    this.#draw();
    this.onSelect(step);
  }

  move(key) {
    const step = this.selected;
    if (!step) return false;
    const isOpen = step.children > 0 && !this.#folded.has(step.id);
    if (key === "Enter") byId("detail").focus();
    else if (key === "ArrowLeft" && isOpen) this.#toggle(step);
    else if (key === "ArrowLeft") this.select((step.above ?? step).id);
    else if (key === "ArrowRight" && isOpen) this.move("ArrowDown");
    else if (key === "ArrowRight" || key === " ") this.#toggle(step);
    else {
      const page = Math.floor(this.#element.clientHeight / ROW_HEIGHT) - 1;
      const next = positionAfter(key, this.#visible.indexOf(step), this.#visible.length, page);
      if (next === undefined) return false;
      this.select(this.#visible[next].id);
    }
    return true;
  }

  selectProblem(direction) {
    const problems = this.#steps.filter(isProblem);
    if (direction < 0) problems.reverse();
    const next = problems.find((step) => direction * (step.position - this.selected.position) > 0) ?? problems[0];
    if (next) this.select(next.id);
  }

  zoomToSelected() {
    const { start, duration: length } = this.selected;
    const margin = length / 20 || 1;
    this.ruler.zoom([Math.max(0, start - margin), start + length + margin]);
    this.select(this.selected.id);
  }

  #clearFilters() {
    byId("step-search").value = "";
    byId("step-filter").querySelector("input").checked = true;
  }

  #toggle(step) {
    if (step.children && !this.#folded.delete(step.id)) this.#folded.add(step.id);
    this.#arrange();
  }

  #findMatches() {
    const words = byId("step-search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const only = byId("step-filter").querySelector(":checked").value;
    if (!words.length && !only) return null;
    const matches = this.#steps.filter((step) => {
      if (only && !(only === "problem" ? isProblem(step) : step.kind === only)) return false;
      step.searchable ??= `${stepTitle(step)} ${step.status} ${step.preview} ${step.text}`.toLowerCase();
      return words.every((word) => step.searchable.includes(word));
    });
    return new Set(matches);
  }

  /** Works out which steps have a row: the matches and their ancestors, less what is folded. */
  #arrange() {
    const matches = (this.#matches = this.#findMatches());
    const wanted = matches && new Set(matches);
    for (const step of wanted ?? []) if (step.above) wanted.add(step.above);
    this.#visible = [];
    for (let position = 0; position < this.#steps.length; position++) {
      const step = this.#steps[position];
      if (!wanted || wanted.has(step)) this.#visible.push(step);
      if (this.#folded.has(step.id)) position = step.last;
    }
    fill(byId("matches"), matches && (matches.size ? counted(matches.size, "step") : "No step matches"));
    fill(byId("fold-all"), this.#folded.size ? "Unfold all" : "Fold all");
    byId("rows").style.height = `${this.#visible.length * ROW_HEIGHT}px`;
    this.#redraw();
  }

  #redraw() {
    this.#isStale = true;
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.#visible.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    const lines = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
    // The selected row stays even out of view: it is what a screen reader has in focus.
    const selectedLine = this.#visible.indexOf(this.selected);
    if (selectedLine >= end) lines.push(selectedLine);
    else if (selectedLine >= 0 && selectedLine < first) lines.unshift(selectedLine);

    // After a jump every row changes, and they are refilled where they stand.
    const isJump = this.#isStale || !(this.#drawn.has(first) || this.#drawn.has(end - 1));
    const kept = isJump ? new Map() : this.#drawn;
    const spare = isJump ? [...this.#drawn.values()] : [];
    this.#drawn = new Map(lines.map((line) => [line, kept.get(line) ?? this.#fillRow(spare.shift() ?? new Row(), line)]));
    this.#isStale = false;
    for (const [line, row] of this.#drawn) row.element.ariaSelected = line === selectedLine;
    arrangeChildren(byId("rows"), [...this.#drawn.values()].map((row) => row.element));
    if (selectedLine < 0) this.#element.removeAttribute("aria-activedescendant");
    else this.#element.setAttribute("aria-activedescendant", this.#drawn.get(selectedLine).element.id);
  }

  #fillRow(row, line) {
    const step = this.#visible[line];
    row.show(step, line, {
      hidden: this.#folded.has(step.id) ? this.#steps.slice(step.position + 1, step.last + 1) : null,
      marks: [step.id === this.#firstBad && "first-bad", this.#matches && !this.#matches.has(step) && "context"],
      ruler: this.ruler,
      largest: this.#largest,
    });
    return row;
  }
}
