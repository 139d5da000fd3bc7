// One line of the waterfall. It is built once and shows one step after another, which is cheaper.

import { icon, make, setIcon, setText } from "./dom.js";
import { counted, duration, money, percent, stepTitle, tokenCount } from "./format.js";

export const ROW_HEIGHT = 28;

export class Row {
  #kind = icon("other");
  #name = make("span.name.clip");
  #number = make("span.number");
  #severity = icon("warn");
  #preview = make("span.preview.clip");
  #label = make(
    "div.label",
    null,
    make("span.fold", null, icon("chevron")),
    [this.#kind, this.#name, this.#number, this.#severity, this.#preview],
  );
  #lane = make("div.lane");
  #figures = { duration: make("span.figure"), tokens: make("span.figure.tokens"), cost: make("span.figure.cost") };
  element = make("div", { role: "treeitem" }, this.#label, this.#lane, Object.values(this.#figures));

  /** `hidden` lists the steps that are folded under this one, if it is folded. */
  show(step, line, { hidden, marks, ruler, largest }) {
    const isModel = step.kind === "model";
    const figures = {
      duration: step.duration > 0 ? duration(step.duration) : "",
      tokens: step.tokens !== null || isModel ? tokenCount(step.tokens, step.tokens_partial) : "",
      cost: step.cost !== null || isModel ? money(step.cost, step.cost_partial) : "",
    };
    for (const [figure, cell] of Object.entries(this.#figures)) {
      setText(cell, figures[figure]);
      cell.style.backgroundSize = `${percent(step[figure] ?? 0, step.children ? 0 : largest[figure])} 3px`;
    }

    // A folded row answers for all that it hides.
    const severity = ["error", "warn"].find((tone) => step.severity === tone || hidden?.some((each) => each.severity === tone));
    const spoken = [stepTitle(step), step.kind, step.status, figures.duration, step.tokens && `${figures.tokens} tokens`];
    Object.assign(this.element, {
      id: `step-${step.position}`,
      className: ["row", step.kind, step.failed && "failed", ...marks].filter(Boolean).join(" "),
      ariaLabel: [...spoken, step.cost && figures.cost, severity && "has findings", step.preview].filter(Boolean).join(", "),
      ariaLevel: step.depth + 1,
      ariaPosInSet: step.rank,
      ariaSetSize: step.above?.children ?? 1,
      ariaExpanded: step.children ? !hidden : null,
      step,
    });
    this.element.style.top = `${line * ROW_HEIGHT}px`;

    this.#label.title = step.preview ? `${step.name}\n${step.preview}` : step.name;
    this.#label.style.setProperty("--depth", step.depth);
    setIcon(this.#kind, step.kind);
    setIcon(this.#severity, severity ?? "warn", severity ?? "absent");
    setText(this.#name, step.name);
    setText(this.#number, step.number === null ? "" : `#${step.number}`);
    setText(this.#preview, hidden ? counted(hidden.length, "step") : step.preview);
    this.#showBars(step, ruler);
  }

  #showBars(step, ruler) {
    const stretches = [["bar", step.start, step.duration]];
    if (step.first_chunk) stretches.push(["bar waiting", step.start, step.first_chunk]);
    for (const [start, wait] of step.backoffs) stretches.push(["bar backoff", start, wait]);
    const bars = this.#lane.children;
    let used = 0;
    for (const [className, start, length] of stretches) {
      const place = ruler.place(start, length);
      if (!place) continue;
      const bar = bars[used++] ?? this.#lane.appendChild(make("span"));
      bar.className = className;
      Object.assign(bar.style, place);
    }
    while (bars.length > used) this.#lane.lastChild.remove();
  }
}
