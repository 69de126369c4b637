// The mouse and fingers on the map: drag, wheel, pinch, click and double click.

function listenToMap(canvas, onShip) {
  const LONGEST_CLICK = 5;  // CSS pixels of travel
  const held = new Map(), placeOf = event => [event.offsetX, event.offsetY];
  let travelled = 0, hitGroup = false;

  canvas.onpointerdown = event => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    held.set(event.pointerId, placeOf(event));
    travelled = held.size > 1 ? Infinity : 0;
  };
  canvas.onpointermove = event => {
    const now = placeOf(event), before = held.get(event.pointerId);
    pointer = event.pointerType === "touch" ? null : now;
    canvas.style.cursor = before ? "grabbing" : groupAt(view, ...now) ? "pointer" : "";
    if (!before) return drawPointer();
    const other = [...held].find(([id]) => id !== event.pointerId)?.[1];
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    held.set(event.pointerId, now);
    travelled += apart(now, before);
    panMap((before[0] - now[0]) / held.size, (before[1] - now[1]) / held.size);
    if (other && apart(before, other))
      zoomMap(apart(now, other) / apart(before, other), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
  };
  canvas.onpointerup = canvas.onpointercancel = event => held.delete(event.pointerId);
  canvas.onpointerleave = () => {
    pointer = null;
    drawPointer();
  };
  canvas.onclick = event => {
    if (travelled > LONGEST_CLICK || event.detail > 1) return;
    const group = groupAt(view, ...placeOf(event));
    hitGroup = group?.length > 1;
    if (hitGroup) showGroup(group);
    else if (group) onShip(group[0]);
  };
  canvas.ondblclick = event => hitGroup || zoomMap(2.5, ...placeOf(event));
  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);  // ctrl: a pinch
    zoomMap(2 ** (-pixels / 250), ...placeOf(event));
  }, { passive: false });
}
