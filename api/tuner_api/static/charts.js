// Fetches and draws each chart when it comes near the viewport, in the stylesheet's colours.

const CONFIG = {
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  showTips: false,
  doubleClick: "reset",
};

const charts = new Map(); // keyed by the <figure> element
const colours = new Map();
let loading;
let isDragging = false;

function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = document.querySelector("[data-plotly]").dataset.plotly;
    script.onload = resolve;
    script.onerror = () => {
      loading = null;
      reject(new TypeError("Plotly could not be fetched"));
    };
    document.head.append(script);
  });
  return loading;
}

function colour(name) {
  if (!name.startsWith("--")) return name;
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name);
}

// Only keys that hold colours are resolved, because users' text may also start with two dashes.
function resolveColours(key, value) {
  if (!key.endsWith("color")) return value;
  return Array.isArray(value) ? value.map(colour) : colour(value);
}

function layoutOf(own, address, plot) {
  const axis = { gridcolor: colour("--line"), linecolor: colour("--line"), zeroline: false, automargin: true, title: { standoff: 8 } };
  const base = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("--text") },
    paper_bgcolor: colour("--panel"),
    plot_bgcolor: colour("--panel"),
    margin: { l: 8, r: 12, t: 24, b: 8 },
    xaxis: { ...axis, showline: true },
    yaxis: axis,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("--panel"), bordercolor: colour("--quiet"), font: { color: colour("--text") }, align: "left" },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("--quiet"), activecolor: colour("--text") },
    showlegend: false,
  };
  // An unchanged `uirevision` keeps the user's zoom. On a touch screen, dragging must scroll the page.
  const touch = matchMedia("(pointer: coarse)").matches ? { dragmode: false } : {};
  return { ...own, ...touch, template: { layout: base }, uirevision: address, width: plot.clientWidth, height: plot.clientHeight };
}

function isSelected(trace) {
  return !trace.selectedpoints || trace.selectedpoints.length > 0;
}

async function draw(chart) {
  const { data, layout, note } = JSON.parse(chart.json, resolveColours);
  const { plot, caption } = chart;
  caption.textContent = note;
  plot.hidden = !data.length;
  if (plot.hidden) return;
  await loadPlotly();
  plot.style.height = layout.meta?.height ? `${layout.meta.height}px` : "";
  plot.style.minWidth = layout.meta?.min_width ? `${layout.meta.min_width}px` : "";
  delete layout.meta; // if `meta` is set, Plotly expands %{...} in users' text
  const isNew = !plot.data;
  await Plotly.react(plot, data, layoutOf(layout, chart.address, plot), CONFIG);
  chart.width = plot.parentElement.clientWidth;
  if (!isNew) return;
  plot.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  // A box selection selects points. Dim every line that has no selected point.
  const dim = () => plot.querySelectorAll(".scatterlayer .trace").forEach((line) => {
    line.classList.toggle("dimmed", !isSelected(plot.data[line.__data__[0].trace.index]));
  });
  for (const event of ["plotly_selected", "plotly_deselect", "plotly_afterplot"]) plot.on(event, dim);
}

async function update(figure) {
  const chart = charts.get(figure);
  const address = figure.dataset.chart;
  if (chart.fetching === address) return;
  chart.fetching = address;
  try {
    const response = await fetch(address);
    const json = await response.text();
    const isWanted = response.ok && address === figure.dataset.chart && !isDragging;
    if (!isWanted || (json === chart.json && address === chart.address)) return;
    await draw(Object.assign(chart, { json, address }));
  } catch (error) {
    chart.json = null;
    throw error;
  } finally {
    chart.fetching = null;
  }
}

const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!charts.has(target)) continue;
      charts.get(target).isNear = isIntersecting;
      if (isIntersecting) update(target).catch((error) => error instanceof TypeError || reportError(error));
    }
  },
  { rootMargin: "200px" },
);

const widthObserver = new ResizeObserver((entries) => {
  for (const chart of entries.map(({ target }) => charts.get(target))) {
    if (chart?.json && chart.width && chart.width !== chart.plot.parentElement.clientWidth) draw(chart);
  }
});

export function refreshCharts() {
  for (const [figure, { plot }] of charts) {
    if (figure.isConnected) continue;
    globalThis.Plotly?.purge(plot);
    for (const observer of [visibilityObserver, widthObserver]) observer.unobserve(figure);
    charts.delete(figure);
  }
  for (const figure of document.querySelectorAll("[data-chart]")) {
    if (charts.has(figure)) continue;
    const frame = figure.appendChild(Object.assign(document.createElement("div"), { className: "frame" }));
    const plot = frame.appendChild(Object.assign(document.createElement("div"), { className: "plot" }));
    charts.set(figure, { plot, caption: figure.appendChild(document.createElement("figcaption")) });
    for (const observer of [visibilityObserver, widthObserver]) observer.observe(figure);
    loadPlotly().catch(() => {}); // load it while the server computes the figures
  }
  return Promise.all([...charts].filter(([, chart]) => chart.isNear).map(([figure]) => update(figure)));
}

addEventListener("pointerdown", ({ target }) => (isDragging = Boolean(target.closest?.(".plot"))));
for (const event of ["pointerup", "pointercancel"]) addEventListener(event, () => (isDragging = false));

addEventListener("themechange", () => {
  colours.clear();
  for (const chart of charts.values()) if (chart.json) draw(chart);
});
