// The list of runs in the sidebar.

import { arrangeChildren, byId, fill, icon, make, positionAfter } from "./dom.js";
import { counted, duration, moment, money, tokenCount } from "./format.js";

const RUNS_A_PAGE = 50;

export class RunList {
  #element = byId("runs");
  #runs = [];
  #selected = null;
  #limit = RUNS_A_PAGE;

  constructor({ onChoose, onFilter }) {
    this.onChoose = onChoose;
    for (const control of [byId("run-search"), byId("run-filter")]) {
      control.addEventListener("input", () => {
        this.#limit = RUNS_A_PAGE;
        onFilter();
      });
    }
    byId("more-runs").addEventListener("click", () => {
      this.#limit += RUNS_A_PAGE;
      onFilter();
    });
    this.#element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.#selected) onChoose(this.#selected, true);
      else if (this.move(event.key)) event.preventDefault();
    });
  }

  get filter() {
    const only = byId("run-filter").querySelector(":checked").value;
    return { search: byId("run-search").value.trim(), only, limit: this.#limit };
  }

  move(key) {
    const current = this.#runs.findIndex((run) => run.id === this.#selected);
    const next = positionAfter(key, current, this.#runs.length, 8);
    if (next !== undefined && next !== current) this.onChoose(this.#runs[next].id, false);
    return next !== undefined;
  }

  show({ runs, more, skipped, skipped_count }) {
    // Rows that did not change stay, so that a refresh disturbs no click and no scroll position.
    const old = new Map([...this.#element.children].map((row) => [row.shows, row]));
    const rows = runs.map((run) => old.get(JSON.stringify(run)) ?? this.#row(run));
    arrangeChildren(this.#element, rows);
    this.#runs = runs;
    this.#mark();

    const { search, only } = this.filter;
    byId("more-runs").hidden = !more;
    fill(byId("no-runs"), more ? "No recent run matches." : search || only ? "No run matches." : "No runs yet.").hidden = runs.length > 0;
    const [summary, list] = byId("skipped").children;
    byId("skipped").hidden = !skipped_count;
    fill(summary, `Skipped ${counted(skipped_count, "damaged record")}`);
    fill(list, skipped.map((problem) => make("li.muted", null, problem)));
  }

  select(id) {
    this.#selected = id;
    this.#mark()?.scrollIntoView({ block: "nearest" });
  }

  #mark() {
    const row = this.#element.children[this.#runs.findIndex((run) => run.id === this.#selected)];
    for (const each of this.#element.children) each.setAttribute("aria-selected", each === row);
    if (row) this.#element.setAttribute("aria-activedescendant", row.id);
    else this.#element.removeAttribute("aria-activedescendant");
    return row;
  }

  #row(run) {
    const row = make(
      "div",
      { role: "option", id: `run-${encodeURIComponent(run.id)}`, onclick: () => this.onChoose(run.id, true) },
      make("span", { role: "img", "aria-label": run.outcome, style: { display: "flex" } }, icon(run.tone, run.tone)),
      make("strong.clip", null, run.name),
      make("time", null, moment(run.started)),
      make("p.clip", null, run.query ?? run.gist ?? run.id),
      make(
        "p.figures",
        null,
        run.duration > 0 && make("span", null, duration(run.duration)),
        run.tokens > 0 && make("span", null, `${tokenCount(run.tokens, run.tokens_partial)} tok`),
        run.cost > 0 && make("span", null, money(run.cost, run.cost_partial)),
      ),
    );
    row.shows = JSON.stringify(run);
    return row;
  }
}
