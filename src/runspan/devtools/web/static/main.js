// Ties the parts together. The address after "#" says which source, run and step are shown.

import { download, exported, latestOnly, request, takeToken } from "./api.js";
import { codeBlock } from "./code.js";
import { setUpControls, showDrawer } from "./controls.js";
import { makeDetailResizable, showDetail, showDetailFailure } from "./detail.js";
import { byId, fill, make } from "./dom.js";
import { acceptTraces } from "./opening.js";
import { RunList } from "./runs.js";
import { showFindings, showTotals, showVerdict } from "./summary.js";
import { Waterfall } from "./waterfall.js";

const POLL_MS = 1000;
const ADDRESS_DELAY_MS = 100; // browsers refuse a burst of history changes, as from a held key
const LONGEST_SOURCE_NAME = 24;
const FIRST_RUN = 'import runspan\n\nrunspan.init()\nwith runspan.run("my-agent"):\n    ...  # your model and tool calls';

const fetchRuns = latestOnly("runs");
const fetchRun = latestOnly("run");
const fetchStep = latestOnly("step");

const place = { source: "", run: "", step: "" };
const diagnoses = new Map();
let settings = {};
let shown = null;
let loading;
let listRevision = "";
let addressTimer;

const waterfall = new Waterfall(loadStep);
const runList = new RunList({ onChoose: chooseRun, onFilter: () => loadRuns(true) });

function writeAddress(method) {
  clearTimeout(addressTimer);
  const given = Object.entries(place).filter(([, value]) => value);
  history[method](null, "", `#${new URLSearchParams(given)}`);
}

function showNotice(title, ...content) {
  shown = null;
  showTotals(null);
  byId("run").hidden = byId("export").hidden = true;
  fill(byId("notice"), make("h2", null, title), content).hidden = false;
}

function showFailure(title, error) {
  const parts = error.needsToken ? error.message.split("`") : [error.message];
  const text = make("p", null, parts.map((part, index) => (index % 2 ? make("code", null, part) : part)));
  showNotice(error.needsToken ? "This page needs its token" : title, text);
}

function showLive(text, tone) {
  if (byId("live").textContent !== text) fill(byId("live"), text).className = tone;
}

function showWelcome() {
  showNotice(
    "No runs yet",
    make("p.muted", null, "The first run opens here as soon as it is recorded. Trace your program:"),
    codeBlock({ text: FIRST_RUN }),
    make("p.muted", null, "Or trace it unchanged, or record a sample run:"),
    codeBlock({ text: "runspan exec python app.py\nrunspan demo" }),
    make("button.primary", { type: "button", onclick: () => byId("open-trace").click() }, "Open a trace file"),
  );
}

async function loadRuns(isNewQuestion) {
  if (isNewQuestion) listRevision = "";
  const { filter } = runList;
  let answer;
  try {
    answer = await fetchRuns({ source: place.source, known: listRevision, ...filter });
  } catch (error) {
    listRevision = "";
    showLive("Offline", "error");
    if (!shown || error.needsToken) showFailure("The runs cannot be read", error);
    return;
  }
  if (!answer) return;
  listRevision = answer.revision;
  showLive(answer.is_live ? "Live" : "", "ok");
  runList.show(answer);
  if (!place.run && answer.runs.length) runList.select((place.run = answer.runs[0].id));
  if (!place.run) return filter.search || filter.only || showWelcome();
  await loading; // what is on its way may be older than this list
  await loadRun();
}

function loadRun() {
  return (loading = fetchAndShowRun());
}

async function fetchAndShowRun() {
  const { source, run: id } = place;
  const isRefresh = shown?.id === id && shown.source === source;
  const isStillWanted = () => place.source === source && place.run === id;
  byId("run").ariaBusy = !isRefresh;
  if (!shown && byId("notice").hidden) showNotice("Reading the run…");
  let run;
  try {
    run = await fetchRun({ source, run: id, known: isRefresh && shown.revision });
  } catch (error) {
    if (!isRefresh && isStillWanted()) showFailure("This run cannot be shown", error);
    return;
  }
  if (run && isStillWanted()) showRun(run, source, isRefresh);
}

function showRun(run, source, isRefresh) {
  byId("run").ariaBusy = false;
  const before = isRefresh && waterfall.selected;
  shown = { ...run, source };
  place.run = run.id;
  byId("notice").hidden = true;
  byId("run").hidden = byId("export").hidden = false;
  showTotals(run);
  waterfall.show(run.steps, run.verdict.step, isRefresh);
  showFindings(run.findings, waterfall.stepsById, jumpTo);
  showDiagnosis();
  if (!isRefresh) runList.select(run.id);
  if (!waterfall.selected) {
    waterfall.select([place.step, run.verdict.step].find((step) => waterfall.stepsById.has(step)) ?? run.steps[0].id);
  } else if (before.children || before.severity !== waterfall.selected.severity) {
    loadStep(waterfall.selected, byId("detail").scrollTop);
  }
}

async function loadStep(step, scrollTop = 0) {
  const run = shown;
  place.step = step.id;
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => writeAddress("replaceState"), ADDRESS_DELAY_MS);
  try {
    const detail = await fetchStep({ source: run.source, run: run.id, step: step.id });
    if (detail) showDetail(step, detail, run, scrollTop);
  } catch (error) {
    showDetailFailure(step, error);
  }
}

function jumpTo(id) {
  waterfall.select(id);
  byId("steps").focus();
}

const diagnosisKey = (run) => JSON.stringify([run.source, run.id, run.outcome]);

function showDiagnosis() {
  const { verdict = shown.verdict, ...state } = diagnoses.get(diagnosisKey(shown)) ?? {};
  showVerdict(verdict, waterfall.stepsById, { ...state, model: settings.model, onJump: jumpTo, onDiagnose: diagnose });
}

async function diagnose() {
  const run = shown;
  const note = (state) => {
    diagnoses.set(diagnosisKey(run), state);
    if (shown) showDiagnosis();
  };
  note({ busy: true });
  try {
    note(await request("diagnose", { source: run.source, run: run.id }, { method: "POST" }));
  } catch (error) {
    note({ failed: true, note: error.message });
  }
}

async function save() {
  try {
    await download("export", { source: shown.source, run: shown.id });
  } catch (error) {
    diagnoses.set(diagnosisKey(shown), { failed: true, note: `Not saved: ${error.message}` });
    showDiagnosis();
  }
}

function go(next) {
  const isNewSource = next.source !== place.source;
  const isSameRun = !isNewSource && shown?.id === next.run && place.run === next.run;
  Object.assign(place, next);
  byId("source").value = place.source;
  if (isSameRun) return waterfall.stepsById.has(place.step) && waterfall.select(place.step);
  if (isNewSource) runList.show({ runs: [], skipped: [], skipped_count: 0 });
  runList.select(place.run);
  return isNewSource || !place.run ? loadRuns(true) : loadRun();
}

function navigate(source, run = "") {
  if (shown) writeAddress("replaceState");
  const arrival = go({ source, run, step: "" });
  writeAddress("pushState");
  return arrival;
}

async function chooseRun(id, isFinal) {
  if (isFinal) showDrawer(false);
  if (id !== place.run) await navigate(place.source, id);
  if (isFinal && !byId("runs").offsetParent) byId("steps").focus();
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = (name) => given.get(name) ?? "";
  return { source: read("source"), run: exported ? exported.run.id : read("run"), step: read("step") };
}

function showSources(sources) {
  const shorten = (name) => (name.length > LONGEST_SOURCE_NAME ? name.split(/[\\/]/).pop() : name);
  const options = sources.map(({ id, name }) => make("option", { value: id, title: name }, shorten(name)));
  fill(byId("source"), options).value = place.source;
}

async function poll() {
  const began = performance.now();
  if (!document.hidden) await loadRuns(false);
  // A refresh that takes long comes less often, to leave the machine to the program being traced.
  setTimeout(poll, Math.max(POLL_MS, 3 * (performance.now() - began)));
}

async function start() {
  document.body.classList.toggle("exported", Boolean(exported));
  setUpControls(waterfall, runList);
  makeDetailResizable();
  Object.assign(place, readAddress());
  addEventListener("popstate", () => {
    clearTimeout(addressTimer);
    go(readAddress());
  });
  if (exported) return loadRun();

  await takeToken();
  settings = await request("settings");
  byId("export").addEventListener("click", save);
  showSources(settings.sources);
  byId("source").addEventListener("change", (event) => navigate(event.target.value));
  acceptTraces(settings.max_upload_bytes, ({ id, sources }) => {
    showSources(sources);
    navigate(id);
  });
  if (place.run) loadRun(); // a link need not wait for the list
  await loadRuns(true);
  setTimeout(poll, POLL_MS);
}

start().catch((error) => showFailure("The page cannot start", error));
