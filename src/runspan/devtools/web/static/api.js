// Where the page gets its data: from the server, or from itself when it is an exported file.

const embedded = document.getElementById("exported-run");

export const exported = embedded && JSON.parse(embedded.textContent);

// Storage is the origin's alone, where a cookie would go to every port of the host.
const TOKEN_KEY = "runspan-token";
let ownToken = "";

function savedToken() {
  try {
    return localStorage.getItem(TOKEN_KEY) ?? ownToken;
  } catch {
    return ownToken;
  }
}

/** Moves the token from the address bar to storage. A wrong one does not replace the one there. */
export async function takeToken() {
  const given = new URLSearchParams(location.search).get("token");
  if (given === null) return;
  history.replaceState(null, "", location.pathname + location.hash);
  try {
    await respond("settings", {}, {}, given);
    ownToken = given;
    localStorage.setItem(TOKEN_KEY, given);
  } catch {
    // The next request says what is wrong. With no storage, the token lasts as long as the page.
  }
}

async function respond(route, parameters, options = {}, token = savedToken()) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const headers = { Authorization: `Bearer ${token}` };
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(given)}`, { ...options, headers });
  } catch {
    throw new Error("The runspan server does not answer. Start it again with: runspan ui");
  }
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).error), { needsToken: response.status === 401 });
}

/** Resolves to null when the server says that nothing has changed. */
export async function request(route, parameters = {}, options = {}) {
  if (exported) return route === "run" ? exported.run : exported.details[parameters.step];
  const response = await respond(route, parameters, options);
  return response.status === 204 ? null : response.json();
}

/** Saves an answer as a file. A plain link could carry the token only in its address. */
export async function download(route, parameters) {
  const response = await respond(route, parameters);
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition").split('"')[1];
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** A `request` that gives null once a later one has begun, so a slow answer overwrites nothing. */
export function latestOnly(route) {
  let latest;
  return async (parameters) => {
    const mine = (latest = request(route, parameters));
    await Promise.allSettled([mine]);
    return mine === latest ? mine : null;
  };
}
