// Opening a trace from the user's disk or clipboard: by the dialog, by a drop or by a paste.

import { request } from "./api.js";
import { byId, fill } from "./dom.js";

export const isTyping = (event) => event.target.matches?.("textarea, select, input:not([type=radio])");

export function acceptTraces(maxBytes, onOpened) {
  const dialog = byId("open-dialog");
  const say = (text, tone = "") => (fill(byId("open-status"), text).className = tone);

  async function open(name, body) {
    if (!dialog.open) dialog.showModal();
    if (body.size > maxBytes) {
      return say(`${name} is over ${maxBytes / 2 ** 20} MiB. Open it with: runspan ui FILE`, "error");
    }
    say(`Reading ${name}…`);
    try {
      const opened = await request("sources", { name }, { method: "POST", body });
      dialog.querySelector("form").reset();
      dialog.close();
      onOpened(opened);
    } catch (error) {
      byId("trace-file").value = "";
      say(error.message, "error");
    }
  }
  const openFile = (file) => file && open(file.name, file);
  const openText = (text) => text.trim() && open("Pasted trace", new Blob([text]));

  byId("open-trace").addEventListener("click", () => {
    say("");
    dialog.showModal();
  });
  byId("trace-file").addEventListener("change", (event) => openFile(event.target.files[0]));
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    openText(byId("trace-text").value);
  });
  document.addEventListener("paste", (event) => {
    const { clipboardData } = event;
    if (!isTyping(event)) openFile(clipboardData.files[0]) || openText(clipboardData.getData("text"));
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") openFile(event.dataTransfer.files[0]);
    });
  }
}
