// Follows the log, and reconnects for as long as the page is in view.
// EventSource would do that too, but it cannot send a token.

import { request } from "./api.js";

const RETRY_MS = 1_000;
const SILENCE_MS = 25_000; // the server writes at least every 10 s

/** `onNews` is also called on each connection, which covers whatever was missed in between. */
export async function followLog({ onNews, onConnection }) {
  for (;;) {
    // A browser opens six connections to a host, so tabs that nobody sees must give theirs up.
    while (document.hidden) await once(document, "visibilitychange");
    await listen(onNews, onConnection).catch(() => {});
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function listen(onNews, onConnection) {
  const stream = new AbortController();
  const { signal } = stream;
  const end = () => stream.abort();
  document.addEventListener("visibilitychange", end, { signal });
  let silence = setTimeout(end, SILENCE_MS);
  try {
    const response = await request("events", { query: { follow: true, latest: true }, signal });
    const reader = response.body.getReader();
    onConnection(true);
    // The heartbeat counts as news too, since estimates and ages move with the clock.
    while (!(await reader.read()).done) {
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MS);
      onNews();
    }
  } finally {
    clearTimeout(silence);
    end();
  }
}

function once(target, name) {
  return new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));
}
