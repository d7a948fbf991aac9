// The time slider. It moves the `at` of the address, and everything else follows from that.

import { get } from "./api.js";
import { byId } from "./dom.js";
import { currentPlace, drift, linkToMoment } from "./place.js";
import { clock } from "./words.js";

const DRIFT_MS = 120; // browsers ignore a page that changes its address much more often

export class TimeBar {
  #slider = byId("slider");
  #moment = byId("moment");
  #cluster = null;
  #firstMs = 0;
  #nowMs = 0;
  #isDragging = false;
  #wanted = "";
  #timer = 0;
  #onError;

  constructor(onError) {
    this.#onError = onError;
    this.#slider.oninput = () => this.#slide();
    this.#slider.onpointerdown = () => (this.#isDragging = true);
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, () => (this.#isDragging = false));
    }
    this.#moment.onchange = () => {
      const ms = new Date(this.#moment.value).getTime();
      if (ms >= this.#firstMs) this.#visit(ms); // a year that is half typed is long ago
    };
    byId("earlier").onclick = () => this.step(-1);
    byId("later").onclick = () => this.step(+1);
    byId("now").onclick = () => this.returnToNow();
  }

  /** `log` is the range that /v1/events gives. */
  show(cluster, log) {
    const { at } = currentPlace();
    const shownMs = Date.parse(cluster.time);
    this.#cluster = cluster;
    // The scale holds still under the hand.
    if (!this.#isDragging) {
      this.#firstMs = Date.parse(log.firstTime ?? cluster.time);
      this.#nowMs = Math.max(this.#nowMs, shownMs, Date.parse(log.lastTime ?? cluster.time));
    }
    if (!this.#isDragging && !this.#timer) {
      const share = at ? (shownMs - this.#firstMs) / (this.#nowMs - this.#firstMs || 1) : 1;
      this.#slider.value = share * this.#slider.max;
    }
    this.#slider.setAttribute("aria-valuetext", at ? clock(shownMs) : "Now");
    if (document.activeElement !== this.#moment) this.#moment.value = localTime(shownMs);
    byId("log-start").textContent = clock(this.#firstMs);
  }

  showConnection(isConnected) {
    const { at } = currentPlace();
    byId("time").classList.toggle("past", Boolean(at));
    byId("later").disabled = byId("now").disabled = !at;
    byId("connection").classList.toggle("live", isConnected && !at);
    byId("connection").textContent = at ? "In the past" : isConnected ? "Live" : "Reconnecting";
  }

  returnToNow() {
    this.#visit(null);
  }

  /** Goes by times, not by events, so as never to stop in the middle of a decision. */
  async step(direction) {
    if (!this.#cluster?.changedAt) return;
    const to = new Date(Date.parse(this.#cluster.changedAt) - 1).toISOString();
    const query = direction < 0 ? { to, order: "desc" } : { after: this.#cluster.seq };
    try {
      const [event] = (await get("events", { ...query, limit: 1 })).items;
      if (event) this.#visit(Date.parse(event.time));
      else if (direction > 0) this.returnToNow();
    } catch (error) {
      this.#onError(error);
    }
  }

  #slide() {
    const share = this.#slider.value / this.#slider.max;
    const ms = Math.round(this.#firstMs + share * (this.#nowMs - this.#firstMs));
    this.#moment.value = localTime(ms);
    this.#visit(share === 1 ? null : ms);
  }

  #visit(ms) {
    this.#wanted = ms === null ? "" : new Date(ms).toISOString();
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      drift(linkToMoment(this.#wanted));
    }, DRIFT_MS);
  }
}

function localTime(ms) {
  return new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}
