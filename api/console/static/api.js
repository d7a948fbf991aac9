// Calls the replica that served the page, with the tab's token.

const TOKEN_KEY = "cellwright.token";
const ANSWER_MS = 60_000;

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(status, problem = {}) {
    super(problem.detail ?? (status ? `The server answered ${status}.` : "The server does not answer."));
    this.status = status;
    this.errors = problem.errors ?? [];
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** Paths are relative, so that the console also works below a proxy's prefix. */
export async function request(path, { query = {}, headers = {}, ...options } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const url = given.length ? `v1/${path}?${new URLSearchParams(given)}` : `v1/${path}`;
  const bearer = token.get() && { Authorization: `Bearer ${token.get()}` };
  const response = await answered(
    fetch(url, { ...options, cache: "no-store", headers: { ...headers, ...bearer } }),
  );
  if (response.ok) return response;
  throw new ApiError(response.status, await response.json().catch(() => ({})));
}

export async function send(method, path, { body, signal, ...options } = {}) {
  const response = await request(path, {
    ...options,
    method,
    body: body && JSON.stringify(body),
    signal: AbortSignal.any([AbortSignal.timeout(ANSWER_MS), signal].filter(Boolean)),
  });
  return answered(response.json());
}

export const get = (path, query, signal) => send("GET", path, { query, signal });

/** For `.catch`, where a thing may well not exist. */
export function absent(error) {
  if (error.status === 404) return null;
  throw error;
}

function answered(promise) {
  return promise.catch(() => {
    throw new ApiError(0);
  });
}
