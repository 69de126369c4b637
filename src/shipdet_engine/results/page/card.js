// The chosen ship: its large picture, its measures, and the buttons that decide on it.

const LEAST_ACROSS = 40;  // of the scene's pixels in a close-up
let described = null;

function drawCard() {
  const ship = state.chosen;
  $("card").hidden = !ships.length;
  for (const id of ["keep", "reject", "before", "after"]) $(id).disabled = !ship;
  $("undo").disabled = !undoable.length;
  const decision = ship ? decisionOf(ship) : "";
  Object.assign($("verdict"), { textContent: decision, className: decision });
  $("keep").ariaPressed = decision === "kept";
  $("reject").ariaPressed = decision === "rejected";
  if (ship !== described || !ship) describe(described = ship);  // else selected text would be lost
  drawLargePicture();
}

function describe(ship) {
  $("shipName").textContent = ship ? `Ship ${ship.id}` : "No ship is listed";
  $("position").textContent = !ship ? "" : ship.lon === null
    ? `row ${ship.row.toFixed(1)}, column ${ship.col.toFixed(1)}`
    : `${ship.lat.toFixed(5)}, ${ship.lon.toFixed(5)}`;
  $("measures").replaceChildren();
  if (!ship) return;
  for (const [name, value, decimals, unit] of [
    ["Score", ship.score, 3, ""], ["Length", ship.length_m, 0, " m"], ["Width", ship.width_m, 0, " m"],
    ["Axis", ship.orientation_deg, 1, "°"], ["Area", ship.area_px, 0, " px"],
  ]) {
    if (value === null) continue;
    add($("measures"), "dt", name);
    add($("measures"), "dd", value.toFixed(decimals) + unit);
  }
  if (ship.at_edge) {
    add($("measures"), "dt", "At an edge");
    add($("measures"), "dd", "may be cut");
  }
}

function drawLargePicture() {
  const ship = state.chosen, canvas = $("closeUp"), side = canvas.clientWidth;
  $("across").hidden = !ship;
  if (!ship || !side) return penFor(canvas, 1, 1);
  const across = Math.max(LEAST_ACROSS, 2 * ship.side), metres = across * metresPerPixel(ship.x, ship.y);
  const [pen, closeView] = drawCloseUp(canvas, ship, side, across, drawLargePicture);
  $("across").textContent = `${metres ? distanceText(metres) : counted(across, "pixel")} across`;
  if (!state.outlines) return;
  traceOutline(pen, closeView, ship);
  Object.assign(pen, { strokeStyle: COLOURS[decisionOf(ship)], lineWidth: 1.25 }).stroke();
}
