// Runs one load at a time, however often it is asked, and repeats one that failed for now.

const LEAST_REST_MS = 500;
const RETRY_MS = 1_000;

export class Loader {
  #load;
  #onOutcome;
  #restFactor;
  #running = false;
  #wanted = false;
  #urgent = false;
  #attempt = null;
  #wake = null;

  /** `load` takes an AbortSignal. `onOutcome` gets its error, or null.
   *  After a load it rests for `restFactor` times as long as that took. */
  constructor(load, onOutcome, restFactor = 1) {
    this.#load = load;
    this.#onOutcome = onOutcome;
    this.#restFactor = restFactor;
  }

  /** The data may have changed. A slow server is asked less often. */
  soon() {
    this.#wanted = true;
    if (!this.#running) this.#run();
  }

  /** The user is waiting: no rest. */
  next() {
    this.#urgent = true;
    this.#wake?.();
    this.soon();
  }

  /** What is being loaded is no longer wanted. */
  afresh() {
    this.#attempt?.abort();
    this.next();
  }

  async #run() {
    this.#running = true;
    while (this.#wanted) {
      this.#wanted = this.#urgent = false;
      const { signal } = (this.#attempt = new AbortController());
      const began = performance.now();
      const error = await this.#load(signal).then(() => null, (thrown) => thrown);
      if (!signal.aborted) this.#onOutcome(error);
      this.#wanted ||= Boolean(error?.mayPass);
      if (this.#urgent) continue;
      const rest = error ? RETRY_MS : Math.max(LEAST_REST_MS, (performance.now() - began) * this.#restFactor);
      await new Promise((resolve) => setTimeout((this.#wake = resolve), rest));
    }
    this.#running = false;
  }
}
