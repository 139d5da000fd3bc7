// What stands above the waterfall: the run's totals, the verdict and the findings.

import { exported } from "./api.js";
import { byId, fill, icon, make, terms } from "./dom.js";
import { counted, duration, moment, money, stepPath, tokenCount } from "./format.js";

const FINDINGS_A_PAGE = 100;

export function showTotals(run) {
  document.title = run ? `${run.name} · runspan` : "runspan";
  const totals = run && [
    ["Time", run.duration > 0 ? duration(run.duration) : null],
    ["Model calls", tokenCount(run.model_calls)],
    ["Tool calls", tokenCount(run.tool_calls)],
    ["Tokens", tokenCount(run.tokens, run.tokens_partial)],
    ["Cost", money(run.cost, run.cost_partial)],
  ];
  fill(byId("totals"), totals && terms(totals).map((pair) => make("div", null, pair)));
  fill(
    byId("title"),
    run && [
      make("div", null, make("h1.clip", null, run.name), make(`span.badge.${run.tone}`, null, run.outcome)),
      make("p.clip.muted", { title: run.query }, [moment(run.started), run.query ?? run.id].filter(Boolean).join(" · ")),
    ],
  );
}

/** `note` says where the verdict came from, or why the model gave none. */
export function showVerdict(verdict, stepsById, { onJump, onDiagnose, model, busy, note, failed }) {
  const element = byId("verdict");
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  const step = stepsById.get(verdict.step);
  const jump = { id: "first-bad", type: "button", title: "Go to the first bad step (b)", onclick: () => onJump(step.id) };
  const diagnose = {
    id: "diagnose",
    type: "button",
    title: model ? `Send this run, redacted, to ${model} (d)` : "No model is set up, so the findings answer (d)",
    "aria-disabled": Boolean(busy),
    onclick: () => busy || onDiagnose(),
  };
  const explanation = terms([["What", verdict.what], ["Cause", verdict.cause], ["Fix", verdict.fix]]);
  element.className = verdict.tone;
  fill(
    element,
    make(
      "header",
      null,
      icon(verdict.tone),
      make("h2", null, verdict.headline),
      step && make("button.jump", jump, make("span.clip", null, `First bad step: ${stepPath(step)}`)),
      !exported && make("button", diagnose, icon("model", "model"), busy ? "Diagnosing…" : "Diagnose"),
    ),
    explanation.length > 0 && make("dl", null, explanation),
    note && make(failed ? "p.error" : "p", null, note),
  );
  if (focused) byId(focused)?.focus();
}

export function showFindings(findings, stepsById, onJump, limit = FINDINGS_A_PAGE) {
  const item = (onclick, ...content) => make("li", null, make("button", { type: "button", onclick }, content));
  const rows = findings.slice(0, limit).map((finding) => {
    const step = stepsById.get(finding.step);
    return item(
      () => onJump(step.id),
      icon(finding.severity, finding.severity),
      make("strong.clip", null, finding.title),
      finding.recovered && make("span.badge.run", null, "recovered"),
      make("span.evidence.clip.muted", null, finding.evidence),
      make("span.where.clip", null, stepPath(step)),
    );
  });
  if (findings.length > limit) {
    const showMore = () => {
      showFindings(findings, stepsById, onJump, limit + FINDINGS_A_PAGE);
      byId("findings").children[limit].firstChild.focus();
    };
    rows.push(item(showMore, make("span.where", null, counted(findings.length - limit, "more finding"))));
  }
  fill(byId("findings"), rows).hidden = !rows.length;
}
