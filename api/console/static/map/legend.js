// The key to the map, drawn by the same code as the map.

import { byId, h } from "../dom.js";
import { drawMark, readPalette } from "./marks.js";

const SIZE = 14;
const LABELS = {
  used: "Used",
  borrowed: "Borrowed",
  reserved: "Reserved",
  other: "Leaving or foreign",
  free: "Free",
  bad: "Bad",
};

export function drawLegend() {
  const [palette, size] = [readPalette(), Math.round(SIZE * devicePixelRatio)];
  const entries = Object.entries(LABELS).map(([use, label]) => {
    const canvas = h("canvas", { width: size, height: size });
    drawMark(canvas.getContext("2d"), use, use === "free" ? null : palette.muted, size, palette);
    return h("li", null, canvas, label);
  });
  byId("legend").replaceChildren(...entries);
}
