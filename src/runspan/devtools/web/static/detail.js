// The pane that tells all about the selected step.

import { codeBlock } from "./code.js";
import { conversation } from "./conversation.js";
import { byId, copyButton, disclosure, fill, icon, make, terms } from "./dom.js";
import { counted, duration, money, percent, stepTitle, tokenCount } from "./format.js";

const KIND_NAMES = { run: "Run", model: "Model call", tool: "Tool call", search: "Retrieval", other: "Step" };
const LONGEST_BREAKDOWN = 12;

const section = (title, ...content) => make("section", null, make("h3", null, title), content);
const factList = (pairs) => make("dl.facts", null, terms(pairs));

function table(headings, rows) {
  const line = (tag, cells) => make("tr", null, cells.map((cell) => make(tag, null, cell)));
  return make("table", null, line("th", headings), rows.map((cells) => line("td", cells)));
}

function heading(step) {
  const tone = step.failed ? "error" : step.status === "success" ? "ok" : "warn";
  const line = [
    KIND_NAMES[step.kind],
    step.duration > 0 && duration(step.duration),
    step.tokens !== null && `${tokenCount(step.tokens, step.tokens_partial)} tokens`,
    step.cost !== null && money(step.cost, step.cost_partial),
    step.start > 0 && `at ${duration(step.start)}`,
  ];
  return make(
    "header",
    null,
    make(
      "div",
      null,
      icon(step.kind, step.kind),
      make("h2.clip", { title: step.name }, stepTitle(step)),
      make(`span.badge.clip.${tone}`, null, step.status),
      copyButton("Copy a link to this step", () => location.href),
    ),
    make("p.muted", null, line.filter(Boolean).join(" · ")),
  );
}

/** Time, tokens and cost of the calls under a step, by model and by tool. */
function breakdown(steps) {
  const groups = new Map();
  for (const step of steps) {
    if (step.kind === "run") continue;
    const key = `${step.kind} ${step.name}`;
    if (!groups.has(key)) groups.set(key, { kind: step.kind, name: step.name, calls: 0, time: 0, tokens: null, cost: null });
    const group = groups.get(key);
    group.calls += 1;
    group.time += step.duration;
    if (step.kind !== "model") continue;
    for (const figure of ["tokens", "cost"]) {
      if (step[figure] !== null) group[figure] += step[figure];
      group[`${figure}_partial`] ||= step[`${figure}_partial`];
    }
  }
  const sorted = [...groups.values()].sort((a, b) => b.time - a.time);
  const rows = sorted.slice(0, LONGEST_BREAKDOWN).map((group) => [
    [
      make("div.clip", { title: group.name }, group.name),
      make(`div.meter.${group.kind}`, { style: { "--share": percent(group.time, sorted[0].time) } }),
    ],
    tokenCount(group.calls),
    duration(group.time),
    group.kind === "model" ? tokenCount(group.tokens, group.tokens_partial) : "",
    group.kind === "model" ? money(group.cost, group.cost_partial) : "",
  ]);
  const rest = sorted.length - rows.length;
  return (
    rows.length > 0 &&
    section(
      "Where it went",
      table(["Step", "Calls", "Time", "Tokens", "Cost"], rows),
      rest > 0 && make("p.muted", null, `and ${counted(rest, "quicker kind")} of step`),
    )
  );
}

function failure({ type, message, stack }) {
  return section(
    "Error",
    codeBlock({ text: [type, message].filter(Boolean).join(": ") || "No message was recorded." }),
    stack && make("details", { open: "" }, make("summary.muted", null, "Stack trace"), codeBlock({ text: stack }, "pre.stack")),
  );
}

function retries(attempts) {
  const rows = attempts.map(({ status, wait }, position) => [
    `Attempt ${position + 1}`,
    status ? `HTTP ${status}` : "no answer",
    duration(wait),
  ]);
  return section("Retries", table(["Attempt", "Failed with", "Then waited"], rows));
}

function findingCard({ severity, title, recovered, evidence, fix }, showsError) {
  return make(
    `div.finding.${severity}`,
    null,
    make("strong", null, title, recovered && " (recovered)"),
    !(showsError && severity === "error") && make("p", null, evidence),
    make("p.muted", null, fix),
  );
}

export function showDetail(step, detail, run, scrollTop) {
  const hint = ["Messages were not recorded. To keep them: ", make("code", null, "runspan.init(capture_content=True)")];
  const pane = fill(
    byId("detail"),
    heading(step),
    run.findings.filter((finding) => finding.step === step.id).map((finding) => findingCard(finding, detail.error)),
    detail.blocks.map((block) => section(block.title, codeBlock(block))),
    detail.error && failure(detail.error),
    detail.retries.length > 0 && retries(detail.retries),
    breakdown(run.steps.slice(step.position + 1, step.last + 1)),
    detail.messages.length > 0 && section("Conversation", conversation(detail.messages)),
    detail.facts.length > 0 && section("Details", factList(detail.facts)),
    step.kind === "model" && !detail.messages.length && make("p.muted", null, hint),
    detail.tools && disclosure("details", "Tool definitions", () => codeBlock(detail.tools)),
    detail.events.map((event) => disclosure("details", `Event: ${event.name}, after ${duration(event.at)}`, () => factList(event.attributes))),
    disclosure("details", "Span attributes", () => factList(detail.attributes)),
  );
  pane.scrollTop = scrollTop;
  // Python puts the frame that raised at the bottom.
  pane.querySelector(".stack")?.scrollTo(0, 1e9);
}

export function showDetailFailure(step, error) {
  fill(byId("detail"), heading(step), make("p", { role: "alert" }, error.message));
}

export function makeDetailResizable() {
  const splitter = byId("splitter");
  const resize = (share) => {
    const width = Math.round(Math.max(splitter.ariaValueMin, Math.min(splitter.ariaValueMax, share)));
    splitter.ariaValueNow = width;
    byId("detail").style.setProperty("--width", `${width}%`);
  };
  splitter.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    splitter.setPointerCapture(event.pointerId);
  });
  splitter.addEventListener("pointermove", (event) => {
    const box = byId("run").getBoundingClientRect();
    if (splitter.hasPointerCapture(event.pointerId)) resize((100 * (box.right - event.clientX)) / box.width);
  });
  splitter.addEventListener("keydown", (event) => {
    const change = { ArrowLeft: 4, ArrowRight: -4 }[event.key];
    if (change) resize(Number(splitter.ariaValueNow) + change);
  });
}
