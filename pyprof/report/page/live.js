// `pyprof interactive`: follow the server's state, and predict other batch sizes.

let live = DATA.live;

function batchView(model) {
  const peakAt = (batch) => Math.max(...model.memory_lines.map((line) => line.slope * batch + line.bias));
  const timeAt = (batch) => model.time_ms.slope * batch + model.time_ms.bias;
  // A line through noisy times can dip below zero at small sizes, where it predicts nothing.
  const speedAt = (batch) => (timeAt(batch) > 0 ? (1000 * batch) / timeAt(batch) : null);
  const probed = model.probes.map((probe) => probe.batch_size);
  const most = Math.max(...probed) * 8;
  const results = el("div.figures", { "aria-live": "polite" });
  const predict = (batch) => results.replaceChildren(
    figure("Batch size", count(batch), model.largest != null && (batch > model.largest ? "does not fit" : `up to ${count(model.largest)} fits`)),
    figure("Samples a second", count(speedAt(batch)), `the fit is off by up to ${percent(model.time_error)}`),
    figure("Peak memory", size(Math.round(peakAt(batch))), `of ${size(model.capacity_bytes)}; the fit is off by up to ${percent(model.memory_error)}`));
  const slider = el("input", { type: "range", min: 1, max: most, value: probed[0], "aria-label": "Batch size", oninput: () => predict(Number(slider.value)) });
  const sizes = Array.from({ length: 80 }, (_, i) => 1 + ((most - 1) * i) / 79);
  const curve = (title, predicted, measured) => card(title, chart(title, [
    { x: sizes, y: sizes.map(predicted), name: "predicted", mode: "lines", line: { color: colour("blue") } },
    { x: probed, y: model.probes.map(measured), name: "measured", mode: "markers", marker: { color: colour("orange"), size: 10 } },
  ], { xaxis: axisTitle("Batch size"), yaxis: { rangemode: "tozero" } }));
  predict(probed[0]);
  return [
    heading("Batch size", `Predicted from steps at batch sizes ${probed.join(", ")}.`),
    card("Try a batch size", slider), results,
    el("div.columns", {},
      curve("Samples a second", speedAt, (probe) => (1000 * probe.batch_size) / probe.step_ms),
      curve("Peak memory in MiB", (batch) => peakAt(batch) / 2 ** 20, (probe) => probe.peak_bytes / 2 ** 20)),
  ];
}

VIEWS.set("batch", ["Batch", () => {
  if (live.batch?.probes) return batchView(live.batch);
  return emptyView("There is no prediction yet", [live.batch?.error ?? "It comes once a few batch sizes have been measured."]);
}]);

function showState() {
  const { status, error } = live;
  const working = { profiling: "Profiling…", probing: "Measuring other batch sizes…", lost: "The server has stopped." }[status];
  const failure = error && el("section.card.failed", {},
    el("h2", {}, error.message), el("pre", {}, error.details), notes([DATA.summary && "Below is the last good result."]));
  const change = DATA.diff && !error && el("p", {}, changeVerdict(DATA.diff.rows), " ", link("See what changed", () => show("diff")));
  document.getElementById("banner").replaceChildren(...[failure, change, working && el("p.faint", {}, working)].filter(Boolean));
}

async function follow() {
  const latest = await fetch(`/state${location.search}`).then((reply) => reply.json()).catch(() => ({ ...live, status: "lost" }));
  if (latest.version !== live.version) return location.reload();
  const [before, after] = [live, latest].map((state) => JSON.stringify(state));
  const hasNewModel = Boolean(latest.batch) !== Boolean(live.batch);
  live = latest;
  if (before !== after) showState();
  if (hasNewModel && location.hash === "#batch") render();
  if (live.status !== "lost") setTimeout(follow, 500);
}

showState();
follow();
