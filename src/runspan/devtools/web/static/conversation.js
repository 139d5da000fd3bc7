// The captured messages of a model call, laid out as a conversation.

import { codeBlock } from "./code.js";
import { disclosure, make } from "./dom.js";
import { counted } from "./format.js";

const RECENT_MESSAGES = 4;
const STYLED_ROLES = ["system", "user", "assistant", "tool"];

function messageBubble({ role, parts, is_reply }) {
  const bubble = make(
    "article.message",
    null,
    make("header", null, is_reply ? `${role} · reply` : role),
    parts.map((part) => [
      part.caption && make("span.caption", null, part.caption),
      part.is_json ? codeBlock(part) : part.text && make("p", null, part.text),
    ]),
  );
  if (STYLED_ROLES.includes(role)) bubble.classList.add(`from-${role}`);
  bubble.classList.toggle("reply", is_reply);
  return bubble;
}

export function conversation(messages) {
  // Every call repeats the history, and what is new in this one is at the end.
  const hidden = messages.length > RECENT_MESSAGES + 2 ? messages.length - RECENT_MESSAGES : 0;
  const earlier = () => messages.slice(0, hidden).map(messageBubble);
  return [
    hidden > 0 && disclosure("details.earlier", counted(hidden, "earlier message"), earlier),
    messages.slice(hidden).map(messageBubble),
  ];
}
