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

// In longitude and latitude, or in pixels if the scene is not located.
function polygonOf(ship) {
  if (located && ship.lon === null) return null;
  const place = point => located ? lonLatNear(ship, ...point).map(degrees => +degrees.toFixed(8)) : point;
  return { type: "Polygon", coordinates: ringsOf(ship).map(ring => ring.map(place)) };
}

function downloadLabels() {
  const labelled = { path: scene.path, searched: record.settings.bbox };
  downloadFeatures("labels.geojson", { scene: labelled }, ships.map(ship => ({
    geometry: polygonOf(ship),
    properties: { id: ship.id, review: decisionOf(ship), score: ship.score, box: ship.box.join(" ") },
  })));
}

// The decisions in a labels file, for those of its ships that this page has too.
async function decisionsIn(file) {
  const byBox = new Map(ships.map(ship => [ship.box.join(" "), ship]));
  const { features } = JSON.parse(await file.text());
  return features
    .map(({ properties }) => [byBox.get(properties?.box), properties?.review])
    .filter(([ship, decision]) => ship && ["kept", "rejected"].includes(decision));
}
