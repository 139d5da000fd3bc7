// A block of text or JSON. The server lays JSON out, since JavaScript would round long integers.

import { copyButton, make } from "./dom.js";

const LONGEST_COLOURED = 50_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

function colouredJson(text) {
  return text.split(JSON_TOKEN).map((piece, position) => {
    if (position % 2 === 0) return piece;
    const kind = piece.endsWith(":") ? "key" : piece.startsWith('"') ? "string" : "literal";
    return make(`span.json-${kind}`, null, piece);
  });
}

export function codeBlock({ text, is_json }, selector = "pre") {
  const content = is_json && text.length < LONGEST_COLOURED ? colouredJson(text) : text;
  return make("div.code", null, make(selector, null, content), copyButton("Copy", () => text));
}
