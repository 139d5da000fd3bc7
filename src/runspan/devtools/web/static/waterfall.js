// The tree of steps. Only the rows in view exist, so a run's length costs nothing to scroll.

import { byId, fill, icon, make, positionAfter } from "./dom.js";
import { counted, duration, money, percent, stepTitle, tokenCount } from "./format.js";
import { Ruler } from "./ruler.js";

const ROW_HEIGHT = 28;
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
    this.#drawn.clear();
    fill(byId("rows"));
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.#visible.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    const wanted = new Set();
    for (let line = first; line < end; line++) wanted.add(line);
    // The selected row stays even out of view: it is what a screen reader has in focus.
    const selectedLine = this.#visible.indexOf(this.selected);
    if (selectedLine >= 0) wanted.add(selectedLine);

    for (const [line, row] of this.#drawn) {
      if (wanted.has(line)) continue;
      row.remove();
      this.#drawn.delete(line);
    }
    let below = null;
    for (const line of [...wanted].sort((a, b) => b - a)) {
      if (!this.#drawn.has(line)) this.#drawn.set(line, byId("rows").insertBefore(this.#row(line), below));
      below = this.#drawn.get(line);
      below.setAttribute("aria-selected", line === selectedLine);
    }
    if (selectedLine < 0) this.#element.removeAttribute("aria-activedescendant");
    else this.#element.setAttribute("aria-activedescendant", this.#drawn.get(selectedLine).id);
  }

  #row(line) {
    const step = this.#visible[line];
    const isFolded = this.#folded.has(step.id);
    const figures = {
      duration: step.duration > 0 ? duration(step.duration) : "",
      tokens: step.tokens !== null || step.kind === "model" ? tokenCount(step.tokens, step.tokens_partial) : "",
      cost: step.cost !== null || step.kind === "model" ? money(step.cost, step.cost_partial) : "",
    };
    const spoken = [stepTitle(step), step.kind, step.status, figures.duration, step.tokens && `${figures.tokens} tokens`];
    const row = make(
      `div.row.${step.kind}`,
      {
        id: `step-${step.position}`,
        role: "treeitem",
        "aria-label": [...spoken, step.severity && "has findings"].filter(Boolean).join(", "),
        "aria-level": step.depth + 1,
        "aria-posinset": step.rank,
        "aria-setsize": step.above?.children ?? 1,
        "aria-expanded": step.children ? !isFolded : null,
        style: { top: `${line * ROW_HEIGHT}px`, "--depth": step.depth },
        onclick: (event) => {
          if (step.children && event.target.closest(".fold")) this.#toggle(step);
          else this.select(step.id);
        },
      },
      this.#label(step, isFolded),
      make("div.lane", null, this.#bars(step)),
      Object.entries(figures).map(([figure, text]) => {
        const share = percent(step[figure] ?? 0, step.children ? 0 : this.#largest[figure]);
        return make(`span.figure.${figure}`, { style: { "--share": share } }, text);
      }),
    );
    row.classList.toggle("failed", step.failed);
    row.classList.toggle("first-bad", step.id === this.#firstBad);
    row.classList.toggle("context", Boolean(this.#matches && !this.#matches.has(step)));
    return row;
  }

  #label(step, isFolded) {
    // A folded row answers for all that it hides.
    const covered = isFolded ? this.#steps.slice(step.position, step.last + 1) : [step];
    const severity = ["error", "warn"].find((tone) => covered.some((each) => each.severity === tone));
    return make(
      "div.label",
      { title: step.preview ? `${step.name}\n${step.preview}` : step.name },
      make("span.fold", null, step.children > 0 && icon("chevron")),
      icon(step.kind),
      make("span.name.clip", null, step.name),
      step.number !== null && make("span.number", null, `#${step.number}`),
      severity && icon(severity, severity),
      make("span.preview.clip", null, isFolded ? counted(covered.length - 1, "step") : step.preview),
    );
  }

  #bars(step) {
    const stretches = [["span.bar", step.start, step.duration]];
    if (step.first_chunk) stretches.push(["span.bar.waiting", step.start, step.first_chunk]);
    for (const [start, wait] of step.backoffs ?? []) stretches.push(["span.bar.backoff", start, wait]);
    return stretches.map(([selector, start, length]) => {
      const style = this.ruler.place(start, length);
      return style && make(selector, { style });
    });
  }
}
