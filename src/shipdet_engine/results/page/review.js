// What each act of the reader does, and the totals that follow from it.

const undecidedListed = () => state.listed.filter(ship => decisionOf(ship) === "undecided");

// Lists the ships again and redraws everything. `wanted` is chosen if it is listed.
function refresh(wanted = state.chosen) {
  listShips();
  state.chosen = state.listed.includes(wanted) ? wanted : state.listed[0] ?? null;
  drawTotals();
  drawList();
  drawCard();
  redrawMap();
}

function choose(ship, moveTheMap = true) {
  refresh(ship);
  if (!state.chosen) return;
  revealRow(state.chosen);
  if (moveTheMap) showShip(state.chosen);
}

function step(by) {
  const ship = state.listed[state.listed.indexOf(state.chosen) + by] ?? state.chosen;
  if (ship) choose(ship);
}

// Moves on to the next undecided ship. The decision that a ship already has is taken back.
function judge(decision) {
  const ship = state.chosen;
  if (!ship) return;
  const index = state.listed.indexOf(ship), takenBack = decisionOf(ship) === decision;
  decide([[ship, takenBack ? "undecided" : decision]]);
  const onward = [...state.listed.slice(index + 1), ...state.listed.slice(0, index)];
  const next = takenBack ? null : onward.find(other => decisionOf(other) === "undecided");
  choose(next ?? (choices.show === "all" ? ship : onward[0]));
}

function keepTheRest() {
  decide(undecidedListed().map(ship => [ship, "kept"]));
  refresh();
}

function undo() {
  if (undoable.length) choose(undoDecision());
}

async function loadLabels(file) {
  const changes = await decisionsIn(file).catch(() => []);
  warn(changes.length ? "" : `${file.name} holds no decisions on this page's ships.`);
  if (changes.length) decide(changes);
  refresh();
}

function changeChoices(changes) {
  Object.assign(choices, changes);
  refresh();
  turnTo(0);
}

function toggleOutlines() {
  state.outlines = !state.outlines;
  refresh();
}

function drawTotals() {
  const totals = { all: ships.length, undecided: 0, kept: 0, rejected: 0 };
  for (const ship of ships) totals[decisionOf(ship)]++;
  for (const tab of $("tabs").children) {
    const show = tab.className;
    tab.textContent = `${show[0].toUpperCase()}${show.slice(1)} ${totals[show]}`;
    tab.ariaPressed = show === choices.show;
  }
  for (const part of $("bar").children) part.style.width = `${100 * totals[part.className] / totals.all}%`;
  $("progressText").textContent = `${totals.all - totals.undecided} of ${totals.all} reviewed`;
  $("least").value = choices.least;
  $("leastText").textContent = choices.least.toFixed(2);
  const rest = undecidedListed().length;
  Object.assign($("keepRest"), { textContent: `Keep the ${rest} undecided`, hidden: !rest });
  $("saveCsv").disabled = $("saveGeojson").disabled = !totals.kept;
  $("saveLabels").disabled = totals.undecided === totals.all;
}
