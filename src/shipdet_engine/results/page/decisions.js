// Keep and reject, stored in the browser. A ship is known by its box and not by its number, so
// decisions outlive a second run that filters the ships in another way.

const STORE = `shipdet-engine review ${data.identity}`;
const undoable = [];  // for each step, the ships that it changed and what they were
let decisions = {};

const decisionOf = ship => decisions[ship.box] ?? "undecided";
const shipsThatAre = decision => ships.filter(ship => decisionOf(ship) === decision);

function loadDecisions() {
  try {
    decisions = JSON.parse(localStorage.getItem(STORE)) ?? {};
  } catch {
    // A browser that blocks storage is reported when there is something to store.
  }
}

function storeDecisions(changes) {
  for (const [ship, decision] of changes) {
    if (decision === "undecided") delete decisions[ship.box];
    else decisions[ship.box] = decision;
  }
  try {
    localStorage.setItem(STORE, JSON.stringify(decisions));
  } catch {
    warn("This browser will not store your decisions. Download the labels before you close the page.");
  }
}

function decide(changes) {
  undoable.push(changes.map(([ship]) => [ship, decisionOf(ship)]));
  storeDecisions(changes);
}

// Returns the first ship that it changed back.
function undoDecision() {
  const changes = undoable.pop() ?? [];
  storeDecisions(changes);
  return changes[0]?.[0];
}
