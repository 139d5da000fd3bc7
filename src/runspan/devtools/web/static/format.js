// Figures as people read them. What is unknown is a dash, never a zero.

const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function duration(ms) {
  if (ms === null) return UNKNOWN;
  if (ms < 999.5) return `${threeDigits.format(Math.round(ms * 100) / 100)} ms`;
  if (ms < 59_950) return `${threeDigits.format(ms / 1000)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
}

const atLeast = (partial) => (partial ? "≥" : "");

export function tokenCount(count, partial) {
  if (count === null) return UNKNOWN;
  return atLeast(partial) + (count < 100_000 ? whole : compact).format(count);
}

export function money(dollars, partial) {
  if (dollars === null) return UNKNOWN;
  if (dollars > 0 && dollars < 0.00005 && !partial) return "<$0.0001";
  return `${atLeast(partial)}$${dollars >= 1 ? cents.format(dollars) : dollars.toFixed(dollars ? 4 : 2)}`;
}

export function moment(epochMs) {
  if (epochMs === null) return "";
  const isToday = new Date(epochMs).toDateString() === new Date().toDateString();
  return (isToday ? clock : day).format(epochMs);
}

export const counted = (count, noun) => `${whole.format(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (part, total) => `${total ? (100 * part) / total : 0}%`;

export const stepTitle = (step) => (step.number === null ? step.name : `#${step.number} ${step.name}`);

/** Each nested run numbers its steps from 1, so away from the tree a step needs its run's name. */
export function stepPath(step) {
  let run = step.above;
  while (run && run.kind !== "run") run = run.above;
  return run?.above && step.kind !== "run" ? `${run.name} › ${stepTitle(step)}` : stepTitle(step);
}
