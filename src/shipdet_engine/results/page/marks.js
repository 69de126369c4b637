// The ships on the map. Those too near to tell apart share one numbered mark, so none overlap.

const RING = 10, APART = 2 * RING + 8;  // CSS pixels
const OUTLINES_FROM = 2.5, ALL_APART_FROM = 12;  // scales
const style = getComputedStyle(document.documentElement);
const COLOURS = Object.fromEntries(
  ["undecided", "kept", "rejected", "chosen"].map(name => [name, style.getPropertyValue(`--${name}`)]));
let grouped = {};

// Each group is a list of ships, and stands where its first one does.
function groupsAt(scale) {
  if (grouped.scale === scale && grouped.listed === state.listed) return grouped.groups;
  const reach = APART / scale, cells = new Map(), groups = [];
  const cellOf = (ship, down, across) => (Math.floor(ship.y / reach) + down) * 1e6 + Math.floor(ship.x / reach) + across;
  const groupNear = ship => {
    for (const down of [0, -1, 1])
      for (const across of [0, -1, 1])
        for (const group of cells.get(cellOf(ship, down, across)) ?? [])
          if (Math.hypot(group[0].x - ship.x, group[0].y - ship.y) < reach) return group;
  };
  for (const ship of state.listed) {
    const near = scale < ALL_APART_FROM && groupNear(ship), cell = cellOf(ship, 0, 0);
    if (near) near.push(ship);
    else cells.set(cell, [...cells.get(cell) ?? [], groups[groups.push([ship]) - 1]]);
  }
  grouped = { scale, listed: state.listed, groups };
  return groups;
}

// The group under a point of the canvas, if any.
function groupAt(view, x, y) {
  const [sceneX, sceneY] = onScene(view, x, y);
  let best = null, least = APART / 2;
  for (const group of groupsAt(view.scale)) {
    const [ship] = group, [left, top, right, bottom] = ship.box;
    const inBox = group.length === 1 && left <= sceneX && sceneX <= right && top <= sceneY && sceneY <= bottom;
    const distance = Math.min(Math.hypot(ship.x - sceneX, ship.y - sceneY) * view.scale, inBox ? RING : Infinity);
    if (distance < least) [best, least] = [group, distance];
  }
  return best;
}

// Over a dark edge, so that it shows on cloud too.
function strokeIn(pen, colour, width) {
  Object.assign(pen, { strokeStyle: "#000a", lineWidth: width + 2 }).stroke();
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

function drawMarks(pen, view) {
  Object.assign(pen, { font: "600 11px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  for (const group of groupsAt(view.scale)) {
    const [ship] = group, [x, y] = onCanvas(view, ship.x, ship.y), reach = APART + ship.side * view.scale;
    if (x < -reach || y < -reach || x > view.width + reach || y > view.height + reach) continue;
    const present = new Set(group.map(decisionOf));
    const colour = COLOURS[["undecided", "kept", "rejected"].find(decision => present.has(decision))];
    pen.beginPath();
    if (group.length > 1) {
      pen.arc(x, y, RING, 0, 2 * Math.PI);
      Object.assign(pen, { fillStyle: "#0d1218d8" }).fill();
      strokeIn(pen, colour, 1.5);
      const count = group.length < 1000 ? group.length : `${Math.floor(group.length / 1000)}k`;
      Object.assign(pen, { fillStyle: colour }).fillText(count, x, y + 0.5);
      continue;
    }
    if (view.scale < OUTLINES_FROM) pen.arc(x, y, RING - 2, 0, 2 * Math.PI);
    else if (state.outlines) traceOutline(pen, view, ship);
    pen.setLineDash(present.has("rejected") ? [3, 3] : []);  // colour alone would not do for everyone
    strokeIn(pen, colour, 1.5);
    pen.setLineDash([]);
  }
  if (state.chosen) drawCorners(pen, view, state.chosen);
}

function drawCorners(pen, view, { box: [left, top, right, bottom], side }) {
  const [x, y] = onCanvas(view, (left + right) / 2, (top + bottom) / 2);
  const half = Math.max(RING + 6, side * view.scale / 2 + 8);
  pen.beginPath();
  for (const across of [-1, 1])
    for (const down of [-1, 1]) {
      pen.moveTo(x + across * (half - 8), y + down * half);
      pen.lineTo(x + across * half, y + down * half);
      pen.lineTo(x + across * half, y + down * (half - 8));
    }
  strokeIn(pen, COLOURS.chosen, 2.5);
}
