// The table of listed ships. It holds one page, so its cost does not grow with the scene.

const PAGE = 50, THUMBNAIL = 36, MOST_THUMBNAILS = 1000;
const SIGNS = { undecided: "–", kept: "✓", rejected: "✕" };
// Each is a key, a heading, decimals, and the class by which narrow screens hide it.
const COLUMNS = [
  ["id", "Ship", 0], ["score", "Score", 3],
  ...located
    ? [["length_m", "Length m", 0], ["width_m", "Width m", 0, "second"], ["orientation_deg", "Axis °", 0, "extra"],
       ["area_px", "Area px", 0, "extra"], ["lat", "Latitude", 5], ["lon", "Longitude", 5]]
    : [["area_px", "Area px", 0], ["row", "Row", 1], ["col", "Column", 1]],
  ["at_edge", "At edge", 0, "extra"],
];
let page = 0, rows = new Map();

function listShips() {
  const { least, show, sortBy, sign } = choices, unknownLast = (a, b) => (a === null) - (b === null);
  state.listed = ships
    .filter(ship => ship.score >= least && (show === "all" || show === decisionOf(ship)))
    .sort((a, b) => unknownLast(a[sortBy], b[sortBy]) || sign * (a[sortBy] - b[sortBy]));
}

function makeRow(ship, withPicture) {
  const row = document.createElement("tr"), first = add(row, "td");
  if (withPicture) {
    const canvas = add(first, "canvas");
    const draw = () => drawCloseUp(canvas, ship, THUMBNAIL, Math.max(20, 1.5 * ship.side), draw);
    draw();
  }
  for (const [key, , decimals, className] of COLUMNS)
    add(row, "td", key === "at_edge" ? (ship[key] ? "yes" : "") : ship[key]?.toFixed(decimals), className);
  add(row, "td");
  row.ship = ship;
  return row;
}

// Rows are replaced only when other ships are shown, so that text selected in them stays selected.
function drawList(onPaper = false) {
  const total = state.listed.length;
  page = clamp(page, 0, Math.ceil(total / PAGE) - 1);
  const first = onPaper ? 0 : page * PAGE, shown = state.listed.slice(first, onPaper ? total : first + PAGE);
  const present = [...rows.keys()];
  if (shown.length !== present.length || shown.some((ship, i) => ship !== present[i])) {
    const pictures = shown.length <= MOST_THUMBNAILS, reusable = pictures && present.length <= MOST_THUMBNAILS;
    rows = new Map(shown.map(ship => [ship, reusable && rows.get(ship) || makeRow(ship, pictures)]));
    $("rows").replaceChildren(...rows.values());
  }
  for (const [ship, row] of rows) {
    const decision = decisionOf(ship);
    Object.assign(row, { className: decision, ariaCurrent: ship === state.chosen });
    Object.assign(row.lastChild, { textContent: SIGNS[decision], title: decision });
  }
  for (const cell of $("head").children)
    cell.ariaSort = cell.dataset.key !== choices.sortBy ? null : choices.sign > 0 ? "ascending" : "descending";
  $("shown").textContent = total ? `${first + 1} to ${first + shown.length} of ${total}` : "";
  $("previous").disabled = first === 0;
  $("next").disabled = first + PAGE >= total;
  Object.assign($("empty"), { hidden: total > 0, textContent: whyEmpty() });
}

function whyEmpty() {
  if (!ships.length) return data.notes.length ? `No ships are listed: ${data.notes.join("; ")}.` : "No ships were found.";
  if (choices.show === "undecided" && !shipsThatAre("undecided").length) return "Every ship is reviewed.";
  return `The filters above hide ${ships.length > 1 ? "all " : ""}${counted(ships.length, "ship")}.`;
}

function turnTo(number) {
  page = number;
  drawList();
  $("scroller").scrollTop = 0;
}

// Scrolls the list alone: on a phone, the page must stay on the ship's picture.
function revealRow(ship) {
  page = Math.floor(state.listed.indexOf(ship) / PAGE);
  drawList();
  const row = rows.get(ship)?.getBoundingClientRect(), box = $("scroller").getBoundingClientRect();
  const top = box.top + $("head").offsetHeight;
  if (row) $("scroller").scrollTop += Math.min(0, row.top - top) + Math.max(0, row.bottom - box.bottom);
}
