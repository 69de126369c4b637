// Draws any part of the scene: the shrunken overview, under full-size patches round the ships.
// A view is the scene's point (x, y) at a canvas's middle, and its scale in CSS pixels a pixel.

const images = new Map();

function imageOf(key) {
  if (!images.has(key)) images.set(key, Object.assign(new Image(), { src: data.pictures[key] }));
  return images.get(key);
}

// Clears a canvas, and returns a pen that draws in CSS pixels at the screen's full sharpness.
function penFor(canvas, width, height) {
  canvas.width = Math.max(1, Math.round(width * devicePixelRatio));
  canvas.height = Math.max(1, Math.round(height * devicePixelRatio));
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

const onCanvas = (view, x, y) => [(x - view.x) * view.scale + view.width / 2, (y - view.y) * view.scale + view.height / 2];
const onScene = (view, x, y) => [(x - view.width / 2) / view.scale + view.x, (y - view.height / 2) / view.scale + view.y];

// Draws what is decoded. If anything is not, `again` is called when it is.
function drawScene(pen, view, again) {
  const waiting = [], size = data.patch;
  const snapped = (x, y) => onCanvas(view, x, y).map(at => Math.round(at * devicePixelRatio) / devicePixelRatio);
  const draw = (key, x, y, factor) => {
    const image = imageOf(key);
    if (!image.complete) return waiting.push(image.decode());
    const width = Math.min(image.width, (scene.width - x) / factor);
    const height = Math.min(image.height, (scene.height - y) / factor);
    const [left, top] = snapped(x, y), [right, bottom] = snapped(x + width * factor, y + height * factor);
    pen.imageSmoothingEnabled = factor > 1 || view.scale < 3;  // enlarged, real pixels stay square
    pen.drawImage(image, 0, 0, width, height, left, top, right - left, bottom - top);
  };
  pen.imageSmoothingQuality = "high";
  draw("overview", 0, 0, data.factor);
  if (view.scale * data.factor > 1.5 && view.scale > 0.3) {
    const [left, top] = onScene(view, 0, 0), [right, bottom] = onScene(view, view.width, view.height);
    for (let row = Math.floor(top / size); row * size < bottom; row++)
      for (let col = Math.floor(left / size); col * size < right; col++)
        if (`${row},${col}` in data.pictures) draw(`${row},${col}`, col * size, row * size, 1);
  }
  if (waiting.length) Promise.allSettled(waiting).then(again);
}

// An outline is rings of x, y, x, y... from a corner, which for a ship is that of its box.
function ringsOf(outline, [left, top]) {
  return outline.map(ring =>
    Array.from({ length: ring.length / 2 }, (_, i) => [left + ring[2 * i], top + ring[2 * i + 1]]));
}

function traceOutline(pen, view, ship) {
  for (const ring of ringsOf(ship.outline, ship.box))
    ring.forEach((point, i) => pen[i ? "lineTo" : "moveTo"](...onCanvas(view, ...point)));
}

// Stretched by itself, so that a dim ship shows, but not so far that a bare sea looks rough.
function drawCloseUp(canvas, ship, side, across, again) {
  const LEAST_SPAN = 64, [left, top, right, bottom] = ship.box;
  const view = { x: (left + right) / 2, y: (top + bottom) / 2, scale: side / across, width: side, height: side };
  const pen = penFor(canvas, side, side);
  drawScene(pen, view, again);
  const image = pen.getImageData(0, 0, canvas.width, canvas.height), bytes = image.data;
  let low = 255, high = 0;
  for (let i = 0; i < bytes.length; i += 4) {
    if (bytes[i + 3] < 255) continue;  // beyond the scene's edge
    low = Math.min(low, bytes[i]);
    high = Math.max(high, bytes[i]);
  }
  const gain = 255 / Math.max(high - low, LEAST_SPAN);
  for (let i = 0; i < bytes.length; i += 4) bytes[i] = bytes[i + 1] = bytes[i + 2] = (bytes[i] - low) * gain;
  pen.putImageData(image, 0, 0);
  return [pen, view];
}
