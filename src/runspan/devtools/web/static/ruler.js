// The time axis: ticks, a strip that shows every step in range at once, and drag to zoom.

import { byId, fill, make } from "./dom.js";
import { duration, percent } from "./format.js";

const PIXELS_A_TICK = 64;
const SHORTEST_DRAG = 4;
const SHORTEST_RANGE_MS = 0.01;
const SECOND = 1000;
const MINUTE = 60 * SECOND;
const CLOCK_INTERVALS = [15 * SECOND, 30 * SECOND, ...[1, 2, 5, 10, 15, 30, 60, 120, 360].map((n) => n * MINUTE)];

function tickInterval(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  const decimal = [1, 2, 5, 10].map((factor) => factor * power).find((interval) => interval >= least);
  return (least > 10 * SECOND && CLOCK_INTERVALS.find((interval) => interval >= least)) || decimal;
}

export class Ruler {
  #element = byId("ruler");
  #steps = [];
  #total = 1;
  #range = null;

  constructor(onZoom) {
    this.onZoom = onZoom;
    this.#element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#element.addEventListener("dblclick", () => this.zoom(null));
    byId("reset-zoom").addEventListener("click", () => {
      this.zoom(null);
      byId("steps").focus();
    });
    new ResizeObserver(() => this.draw()).observe(this.#element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  get from() {
    return this.#range?.[0] ?? 0;
  }

  get width() {
    return this.#range ? this.#range[1] - this.#range[0] : this.#total;
  }

  show(steps) {
    this.#steps = steps;
    this.#total = steps.reduce((end, step) => Math.max(end, step.start + step.duration), 0) || 1;
    this.draw();
  }

  /** `range` is [from, to] in milliseconds from the run's start, or null for the whole run. */
  zoom(range) {
    this.#range = range && [range[0], Math.max(range[1], range[0] + SHORTEST_RANGE_MS)];
    byId("reset-zoom").hidden = !range;
    this.draw();
    this.onZoom();
  }

  /** The CSS position of a stretch of time, or null when it is out of range. */
  place(start, length) {
    const left = Math.max(start - this.from, 0);
    const right = Math.min(start + length - this.from, this.width);
    if (right < left) return null;
    return { left: `min(${percent(left, this.width)}, 100% - 3px)`, width: percent(right - left, this.width) };
  }

  draw() {
    const pixels = this.#element.clientWidth;
    if (!pixels) return;
    const scale = pixels / this.width;
    const interval = tickInterval(PIXELS_A_TICK / scale);
    const first = Math.ceil(this.from / interval) * interval - this.from;
    const ticks = [];
    for (let offset = first; offset * scale < pixels - 42; offset += interval) {
      // Deep in a long run, neighbouring ticks would read the same, so they count from the first.
      const isRelative = ticks.length > 0 && this.from > 50 * interval;
      const label = isRelative ? `+${duration(offset - first)}` : duration(this.from + offset);
      ticks.push(make("span", { style: { left: `${offset * scale}px` } }, this.from + offset ? label : "0"));
    }
    fill(byId("ticks"), ticks);
    byId("rows").style.setProperty("--tick", `${interval * scale}px`);
    byId("rows").style.setProperty("--first-tick", `${first * scale}px`);
    this.#drawStrip(pixels * devicePixelRatio);
  }

  #drawStrip(pixels) {
    const canvas = this.#element.querySelector("canvas");
    [canvas.width, canvas.height] = [pixels, 12];
    const pen = canvas.getContext("2d");
    const scale = pixels / this.width;
    const layers = [
      ...["other", "search", "tool"].map((kind) => [kind, 7, 4, (step) => step.kind === kind]),
      ["model", 2, 4, (step) => step.kind === "model"],
      ...["warn", "error"].map((tone) => [tone, 0, 12, (step) => step.severity === tone && step.kind !== "run"]),
    ];
    for (const [tone, top, height, belongs] of layers) {
      canvas.style.color = `var(--${tone})`;
      pen.fillStyle = getComputedStyle(canvas).color;
      // Thousands of steps may share a pixel, so each is marked first and painted once.
      const covered = new Uint8Array(canvas.width + 1);
      for (const step of this.#steps) {
        const start = (step.start - this.from) * scale;
        const width = top ? Math.max(step.duration * scale, 1) : 2 * devicePixelRatio;
        if (start > pixels || start + width < 0 || !belongs(step)) continue;
        const left = Math.min(start, canvas.width - 2);
        covered.fill(1, Math.max(left, 0), Math.min(Math.max(left + width, 0), canvas.width));
      }
      for (let left = covered.indexOf(1); left >= 0; ) {
        const right = covered.indexOf(0, left);
        pen.fillRect(left, top, right - left, height);
        left = covered.indexOf(1, right);
      }
    }
  }

  #drag(down) {
    if (down.button) return;
    const box = this.#element.getBoundingClientRect();
    const offset = (event) => Math.max(0, Math.min(box.width, event.clientX - box.left));
    const ends = (event) => [offset(down), offset(event)].sort((a, b) => a - b);
    const brush = byId("brush");
    this.#element.setPointerCapture(down.pointerId);
    this.#element.onpointermove = (event) => {
      const [left, right] = ends(event);
      Object.assign(brush.style, { left: `${left}px`, width: `${right - left}px` });
      brush.hidden = false;
    };
    this.#element.onpointerup = (event) => {
      const [left, right] = ends(event);
      if (right - left >= SHORTEST_DRAG) this.zoom([left, right].map((x) => this.from + (x / box.width) * this.width));
    };
    this.#element.onlostpointercapture = () => {
      this.#element.onpointermove = this.#element.onpointerup = null;
      brush.hidden = true;
    };
  }
}
