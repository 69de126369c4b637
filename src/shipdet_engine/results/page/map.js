// The map's view of the scene, with its scale bar, north arrow and coordinates.

const LARGEST_SCALE = 32, SHIP_SCALE = 4;
const view = { x: scene.width / 2, y: scene.height / 2, scale: 0, width: 0, height: 0 };
let pointer = null, frame = 0;

const wholeScale = () => Math.min(0.96 * view.width / scene.width, 0.96 * view.height / scene.height, LARGEST_SCALE);

function moveMap(x, y, scale = view.scale) {
  view.scale = clamp(scale, wholeScale(), LARGEST_SCALE);
  view.x = clamp(x, 0, scene.width);
  view.y = clamp(y, 0, scene.height);
  redrawMap();
}

const showWholeScene = () => moveMap(scene.width / 2, scene.height / 2, 0);
const panMap = (across, down) => moveMap(view.x + across / view.scale, view.y + down / view.scale);

// The scene's point under (x, y) stays there.
function zoomMap(factor, x = view.width / 2, y = view.height / 2) {
  const scale = clamp(view.scale * factor, wholeScale(), LARGEST_SCALE), [sceneX, sceneY] = onScene(view, x, y);
  if (scale === wholeScale() && factor < 1) return showWholeScene();
  moveMap(sceneX - (x - view.width / 2) / scale, sceneY - (y - view.height / 2) / scale, scale);
}

function showShip(ship) {
  const filling = 0.5 * Math.min(view.width, view.height) / ship.side;
  moveMap(ship.x, ship.y, Math.min(filling, Math.max(view.scale, SHIP_SCALE)));
}

function showGroup(group) {
  const [[left, right], [top, bottom]] = ["x", "y"].map(axis =>
    [Math.min, Math.max].map(end => group.reduce((value, ship) => end(value, ship[axis]), group[0][axis])));
  const filling = 0.5 * Math.min(view.width / (right - left), view.height / (bottom - top));
  moveMap((left + right) / 2, (top + bottom) / 2, Math.max(2 * view.scale, Math.min(filling, SHIP_SCALE)));
}

function fitMap() {
  if (matchMedia("print").matches) return;
  const wasWhole = view.scale <= wholeScale();
  Object.assign(view, { width: $("map").clientWidth, height: $("map").clientHeight });
  const ontoPaper = Math.min(680 / view.width, 520 / view.height);
  $("map").style.cssText = `--width: ${view.width}px; --height: ${view.height}px; --onto-paper: ${ontoPaper}`;
  moveMap(view.x, view.y, wasWhole ? 0 : view.scale);
}

function redrawMap() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    drawScene(penFor($("picture"), view.width, view.height), view, redrawMap);
    drawMarks(penFor($("marks"), view.width, view.height), view);
    drawScale();
    drawPointer();
  });
}

function drawScale() {
  const metres = metresPerPixel(view.x, view.y), north = northAt(view.x, view.y);
  const perScreenPixel = (metres || 1) / view.scale, most = 130 * perScreenPixel;
  const power = 10 ** Math.floor(Math.log10(most)), length = power * [5, 2, 1].find(step => step * power <= most);
  $("scaleBar").style.width = `${length / perScreenPixel}px`;
  $("scaleText").textContent = metres ? distanceText(length) : counted(length, "pixel");
  $("north").hidden = isNaN(north);
  $("needle").style.rotate = `${north}rad`;
}

// The place under the pointer, or else at the map's middle.
function drawPointer() {
  const [x, y] = pointer ? onScene(view, ...pointer) : [view.x, view.y];
  $("pointer").hidden = x < 0 || y < 0 || x > scene.width || y > scene.height;
  $("pointer").textContent = textAt(x, y);
}
