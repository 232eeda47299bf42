// The charts of a classifier's probabilities, and of how the prediction moves with a feature.

const TONES = ["accent", "path", "good", "bad", "muted"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const SHARE = { tickformat: ".0%", range: [-0.02, 1.02] };

const lineStyle = (place) => ({ color: colour(TONES[place]), dash: DASHES[place], width: 2 });

// `points` gives a class's x and y, and `chance` the ends of the line that a model which knows nothing would have.
function drawClasses(id, points, chance, xaxis, yaxis, more = {}) {
  const traces = run.classifier.map((curves, place) => ({
    ...points(curves),
    name: plain(curves.name, 24),
    mode: "lines",
    line: lineStyle(place),
    text: curves.threshold.map((value) => value.toPrecision(3)),
    hovertemplate: "threshold %{text}: %{x}, %{y}<extra></extra>",
    ...more,
  }));
  return plot(id, [segments(chance, { color: colour("edge"), width: 1, dash: "dot" }), ...traces], { xaxis, yaxis, showlegend: true });
}

const DIAGONAL = [[[0, 0], [1, 1]]];

const CLASSIFIER_CHARTS = {
  roc() {
    const points = ({ alarms, recall }) => ({ x: alarms, y: recall });
    return drawClasses("roc", points, DIAGONAL, titled("false positive rate", SHARE), titled("true positive rate", SHARE));
  },
  precision() {
    const chance = run.classifier.map(({ rate }) => [[0, rate], [1, rate]]);
    return drawClasses("precision", ({ recall, precision }) => ({ x: recall, y: precision }), chance, titled("recall", SHARE), titled("precision", SHARE));
  },
  lift() {
    const yaxis = titled("lift", { rangemode: "tozero", ticksuffix: "×" });
    return drawClasses("lift", ({ flagged, lift }) => ({ x: flagged, y: lift }), [[[0, 1], [1, 1]]], titled("share of rows, the likeliest first", SHARE), yaxis);
  },
  calibration() {
    const more = { mode: "lines+markers", hovertemplate: "predicted %{x}, true %{y}<extra></extra>" };
    return drawClasses("calibration", ({ said, seen }) => ({ x: said, y: seen }), DIAGONAL, titled("predicted probability", SHARE), titled("true share", SHARE), more);
  },
};

function drawDependence({ column, values, is_ordered: isOrdered, predictions }, index) {
  const outputs = Object.entries(predictions);
  const x = isOrdered ? values : [...values.keys()];
  const traces = outputs.map(([name, y], place) => ({
    ...{ x, y, name: plain(name, 30), mode: isOrdered ? "lines+markers" : "markers", line: lineStyle(place) },
    marker: { color: colour(TONES[place]), size: isOrdered ? 5 : 10, symbol: place },
    hovertemplate: "%{y:.4g}<extra></extra>",
  }));
  const ticks = isOrdered ? {} : { tickvals: x, ticktext: values.map((value) => plain(value, 14)) };
  const yaxis = titled(outputs.length > 1 ? "mean prediction" : outputs[0][0]);
  return plot(`dependence-${index}`, traces, { xaxis: titled(column, ticks), yaxis, showlegend: outputs.length > 1 });
}
