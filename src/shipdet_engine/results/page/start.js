// Fills in what never changes, and connects the buttons and keys.

const PAN = 80;  // CSS pixels a key press
const KEYS = {
  k: () => judge("kept"), r: () => judge("rejected"), u: undo, o: toggleOutlines,
  arrowdown: () => step(1), arrowright: () => step(1), arrowup: () => step(-1), arrowleft: () => step(-1),
  "+": () => zoomMap(2), "=": () => zoomMap(2), "-": () => zoomMap(0.5), 0: showWholeScene,
  "?": () => $("help").showModal(),
};
const PANS = { arrowdown: [0, PAN], arrowup: [0, -PAN], arrowleft: [-PAN, 0], arrowright: [PAN, 0] };
const BUTTONS = {
  keep: KEYS.k, reject: KEYS.r, undo, before: KEYS.arrowup, after: KEYS.arrowdown, closeUp: toggleOutlines,
  zoomIn: KEYS["+"], zoomOut: KEYS["-"], zoomAll: showWholeScene, showHelp: KEYS["?"], keepRest: keepTheRest,
  previous: () => turnTo(page - 1), next: () => turnTo(page + 1),
  saveCsv: downloadCsv, saveGeojson: downloadGeojson, saveLabels: downloadLabels,
};

function describeRun() {
  const { counts, seconds } = record;
  document.title = $("name").textContent = data.title;
  $("facts").textContent = [
    counted(counts.ships, "ship"),
    ...data.notes,
    scene.acquired?.time.replace(/T(\d\d:\d\d).*/, " $1 UTC"),
    `${scene.width} × ${scene.height} pixels` + (scene.pixel_size_m ? ` of ${scene.pixel_size_m.toFixed(1)} m` : ""),
    scene.not_located,
  ].filter(Boolean).join(" · ");
  const stages = Object.entries(seconds.stages).map(([stage, time]) => `${stage} ${time.toFixed(3)} s`);
  $("timings").textContent = `It ran on ${record.backend} in ${record.precision}, at threshold ${record.threshold},` +
    ` and took ${seconds.total.toFixed(2)} s. Its stages, which overlap: ${stages.join(", ")}.`;
  $("saveGeojson").hidden = !located;
}

function makeControls() {
  for (const show of ["all", "undecided", "kept", "rejected"])
    add($("tabs"), "button", "", show).onclick = () => changeChoices({ show });
  add($("head"), "th").ariaLabel = "Picture";
  for (const [key, heading, , className] of COLUMNS) {
    const cell = add($("head"), "th", "", className);
    cell.dataset.key = key;
    add(cell, "button", heading).onclick = () =>
      changeChoices({ sortBy: key, sign: choices.sortBy === key ? -choices.sign : 1 });
  }
  add($("head"), "th").ariaLabel = "Decision";
  for (const [id, act] of Object.entries(BUTTONS)) $(id).onclick = act;
  $("least").min = lowestScore;
  $("least").oninput = () => changeChoices({ least: Number($("least").value) });
  $("brightness").oninput = () => { $("picture").style.filter = `brightness(${$("brightness").value})`; };
  // After a drag, the arrow keys go back to stepping through the ships.
  for (const slider of [$("least"), $("brightness")]) slider.onpointerup = () => slider.blur();
  $("loadLabels").onchange = async ({ target }) => {
    await loadLabels(target.files[0]);
    target.value = "";
    $("help").close();
  };
  $("rows").onclick = ({ target }) => {
    choose(target.closest("tr").ship);
    if (getSelection().isCollapsed) $("card").scrollIntoView({ block: "nearest" });
  };
}

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || $("help").open) return;
  if (key in PANS && event.target.type === "range") return;
  if (event.repeat && "kr".includes(key)) return;  // a held key must not judge ships unseen
  if (event.shiftKey && key in PANS) panMap(...PANS[key]);
  else if (key in KEYS) KEYS[key]();
  else return;
  event.preventDefault();
}

function catchUp() {
  loadDecisions();
  refresh();
}

describeRun();
makeControls();
listenToMap($("marks"), ship => choose(ship, false));
fitMap();
loadDecisions();
choose(ships.find(ship => ship.id === history.state?.chosen), false);
new ResizeObserver(fitMap).observe($("map"));
new ResizeObserver(drawLargePicture).observe($("closeUp"));
// Printing cannot wait for pictures.
if (ships.length <= MOST_THUMBNAILS) Object.keys(data.pictures).forEach(imageOf);

addEventListener("keydown", onKey);
addEventListener("storage", catchUp);  // another tab has the same scene
addEventListener("pageshow", catchUp);
addEventListener("beforeunload", () => history.replaceState({ choices, chosen: state.chosen?.id }, ""));
addEventListener("beforeprint", () => drawList(true));
addEventListener("afterprint", () => turnTo(0));
