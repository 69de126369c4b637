// What the reader takes away: the kept ships in the forms that `infer` writes, and labels.

function download(suffix, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: `${data.stem}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function downloadFeatures(suffix, members, features) {
  const start = JSON.stringify({ type: "FeatureCollection", ...members }).slice(0, -1);
  const lines = features.map(feature => JSON.stringify({ type: "Feature", ...feature }));
  download(suffix, "application/geo+json", `${start},"features":[\n${lines.join(",\n")}\n]}\n`);
}

function downloadCsv() {
  const lines = shipsThatAre("kept").map(ship => `${ship.values.join(",")},${data.csvEnd}`);
  download("kept.csv", "text/csv", [[...data.columns, ...Object.keys(data.shared)], ...lines, ""].join("\r\n"));
}

function downloadGeojson() {
  downloadFeatures("kept.geojson", {}, shipsThatAre("kept").map(ship => {
    const { lon, lat, ...properties } = Object.fromEntries(data.columns.map(name => [name, ship[name]]));
    const geometry = lon === null ? null : { type: "Point", coordinates: [lon, lat] };
    return { id: ship.id, geometry, properties: { ...properties, ...data.shared } };
  }));
}

// In longitude and latitude, or in pixels if the scene is not located. Null if it is off the Earth.
function polygonOf(rings, ship) {
  const place = point => located ? lonLatNear(ship, ...point).map(degrees => +degrees.toFixed(8)) : point;
  const coordinates = rings.map(ring => ring.map(place));
  return coordinates.flat(2).some(isNaN) ? null : { type: "Polygon", coordinates };
}

function downloadLabels() {
  const reviewed = ships.map(ship => ({
    geometry: located && ship.lon === null ? null : polygonOf(ringsOf(ship.outline, ship.box), ship),
    properties: { id: ship.id, review: decisionOf(ship), score: ship.score, box: ship.box.join(" ") },
  }));
  const anyPlaced = ships.find(ship => ship.lon !== null);
  const neverSeen = data.leftOut.map(outline => ({
    geometry: polygonOf(ringsOf(outline, [0, 0]), anyPlaced),
    properties: { review: "undecided" },
  }));
  downloadFeatures("labels.geojson", { scene: { path: scene.path } }, [...reviewed, ...neverSeen]);
}

// The decisions in a labels file, for those of its ships that this page has too.
async function decisionsIn(file) {
  const byBox = new Map(ships.map(ship => [ship.box.join(" "), ship]));
  const { features } = JSON.parse(await file.text());
  return features
    .map(({ properties }) => [byBox.get(properties?.box), properties?.review])
    .filter(([ship, decision]) => ship && ["kept", "rejected"].includes(decision));
}
