// From the scene's pixels to the Earth. Places are interpolated as directions from the Earth's
// centre, for which neither the antimeridian nor a pole is special.

const located = data.lattice !== null;
const EARTH_RADIUS = 6371009, DEGREE = Math.PI / 180;

function direction([lon, lat]) {
  const round = Math.cos(lat * DEGREE);
  return [round * Math.cos(lon * DEGREE), round * Math.sin(lon * DEGREE), Math.sin(lat * DEGREE)];
}

const lonLatOf = ([a, b, c]) => [Math.atan2(b, a) / DEGREE, Math.atan2(c, Math.hypot(a, b)) / DEGREE];
const lattice = data.lattice?.map(row => row.map(place => direction(place ?? [NaN, NaN])));

function directionAt(x, y) {
  const cells = lattice.length - 1, across = x / scene.width * cells, down = y / scene.height * cells;
  const [col, row] = [across, down].map(value => clamp(Math.floor(value), 0, cells - 1));
  const mix = (from, to, share) => from.map((value, i) => value + share * (to[i] - value));
  const along = line => mix(line[col], line[col + 1], across - col);
  return mix(along(lattice[row]), along(lattice[row + 1]), down - row);
}

// Measured from the ship's own exact place, which cancels the lattice's error.
function lonLatNear(ship, x, y) {
  const here = directionAt(x, y), centre = directionAt(ship.x, ship.y);
  const [lon, lat] = lonLatOf(direction([ship.lon, ship.lat]).map((value, i) => value + here[i] - centre[i]));
  return [lon + 360 * Math.round((ship.lon - lon) / 360), lat];
}

function metresPerPixel(x, y) {
  if (!located) return NaN;
  const from = directionAt(x, y), to = directionAt(x + 1, y);
  return EARTH_RADIUS * Math.hypot(...to.map((value, i) => value - from[i]));
}

// In radians, clockwise from up.
function northAt(x, y) {
  if (!located) return NaN;
  const [here, right, below] = [[x, y], [x + 1, y], [x, y + 1]].map(point => lonLatOf(directionAt(...point)));
  const east = to => (to[0] - here[0] + 540) % 360 - 180;
  const sign = Math.sign(east(below) * (right[1] - here[1]) - east(right) * (below[1] - here[1]));
  return Math.atan2(sign * east(below), sign * east(right));  // the way along which longitude stays
}

function placeText(lon, lat) {
  return `${Math.abs(lat).toFixed(5)}°${lat < 0 ? "S" : "N"} ${Math.abs(lon).toFixed(5)}°${lon < 0 ? "W" : "E"}`;
}

function textAt(x, y) {
  const [lon, lat] = located ? lonLatOf(directionAt(x, y)) : [NaN, NaN];
  return isNaN(lon) ? `row ${Math.floor(y)}, column ${Math.floor(x)}` : placeText(lon, lat);
}

const distanceText = metres => metres < 1000 ? `${+metres.toPrecision(3)} m` : `${+(metres / 1000).toPrecision(3)} km`;
