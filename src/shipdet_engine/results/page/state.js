// The scene's ships, and what the reader has chosen to see of them.

const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { record } = data;
const { scene } = record;

// x and y count from the scene's corner, so a pixel's centre is at a half.
const ships = data.ships.map((values, index) => {
  const ship = Object.fromEntries(data.columns.map((name, i) => [name, values[i]]));
  const box = [ship.col_min, ship.row_min, ship.col_max + 1, ship.row_max + 1];
  const side = Math.max(box[2] - box[0], box[3] - box[1]);
  const outline = data.outlines[index];
  return { ...ship, values, box, side, outline, x: ship.col + 0.5, y: ship.row + 0.5 };
});

const lowestScore = Math.floor(record.threshold * 100) / 100;
// The browser's history holds these, so that they are as they were after Back or a reload.
const choices = { least: lowestScore, show: "all", sortBy: "score", sign: -1, ...history.state?.choices };
const state = { listed: [], chosen: null, outlines: true };

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function add(parent, tag, text = "", className = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text, className });
}

function warn(text) {
  Object.assign($("warning"), { textContent: text, hidden: !text });
}
