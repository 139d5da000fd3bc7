// Where the page gets its data: from the server, or from itself when it is an exported file.

const embedded = document.getElementById("exported-run");

export const exported = embedded && JSON.parse(embedded.textContent);

export function address(route, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return `api/${route}?${new URLSearchParams(given)}`;
}

/** Resolves to null when the server says that nothing has changed. */
export async function request(route, parameters = {}, options = {}) {
  if (exported) return route === "run" ? exported.run : exported.details[parameters.step];
  let response;
  try {
    response = await fetch(address(route, parameters), options);
  } catch {
    throw new Error("The runspan server does not answer. Start it again with: runspan ui");
  }
  if (response.status === 204) return null;
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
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
