"use strict";

const PAPER_PX = 700; // The width of A4 paper within its margins.
const SAVED_PX = 1000;
const LEGEND_BESIDE_FROM_PX = 820; // A narrower chart has its legend below it.
const LINE_PX = 15;
const MORE_ROWS = 200;

const THEMES = {
  light: {
    page: "#fff",
    text: "#1c2330",
    grid: "#eceef2",
    zero: "#c5cad3",
    heat: ["#e8effd", "#1746b0"], // The slowest and the fastest cell of a heat map.
    swaps: {},
  },
  dark: {
    page: "#14181f",
    text: "#e3e7ee",
    grid: "#2a303b",
    zero: "#4a5362",
    heat: ["#1c2a47", "#b3cdff"],
    // These colours of the light theme are too dark to see on a dark page.
    swaps: {
      "#1e3a6e": "#a9c3f5",
      "#2563eb": "#3b74f0",
      "#555e6b": "#b4bcc9",
      "#6b7280": "#9aa3b2",
      "#8a6238": "#c4935c",
      "#9045d6": "#b279ec",
      "#d11f1f": "#ff6b6b",
    },
  },
};

const figures = JSON.parse(document.getElementById("figures").textContent);
const charts = [...document.querySelectorAll(".chart")];
const dark = matchMedia("screen and (prefers-color-scheme: dark)");

const font = { family: getComputedStyle(document.body).fontFamily, size: 12 };
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${font.size}px ${font.family}`;

// Labels are escaped, so an entity such as &lt; is one character, and <br> is their only markup.
const textPx = (label) => ruler.measureText(label.replace(/&\w+;/g, "&")).width;
const widestPx = (labels) => Math.max(0, ...labels.flatMap((label) => label.split("<br>")).map(textPx));

// Break a label at its spaces, and within a word only if that word is too wide by itself.
function wrapped(label, widthPx) {
  const lines = [""];
  for (const word of label.split(/(?= )/)) {
    for (const part of textPx(word) > widthPx ? word.match(/&\w+;|./gsu) : [word]) {
      if (lines.at(-1) && textPx(lines.at(-1) + part) > widthPx) lines.push(part.trimStart());
      else lines.push(lines.pop() + part);
    }
  }
  return lines.join("<br>");
}

const lineCount = (label) => label.split("<br>").length;

// Write each row's name above its bar, if the names would leave the bars too little room.
function fitRowNames(data, layout, widthPx) {
  const names = layout.yaxis?.meta === "rows" ? layout.yaxis.ticktext : [];
  if (widestPx(names) < 0.45 * widthPx) return;
  const labels = names.map((name) => wrapped(name, widthPx - 44));
  const rowPx = 24 + LINE_PX * Math.max(...labels.map(lineCount));
  layout.height = 90 + rowPx * names.length;
  layout.margin = { l: 12 };
  layout.bargap = 1 - 15 / rowPx;
  for (const trace of data.filter(({ type }) => type === "box")) trace.width = 15 / rowPx;
  layout.yaxis.showticklabels = false;
  layout.yaxis.range = [names.length - 1 + 14 / rowPx, -1 + 10 / rowPx];
  const place = { xref: "paper", x: 0, xanchor: "left", yanchor: "bottom", yshift: 8, borderpad: 0 };
  layout.annotations = labels.map((text, y) => ({ text, y, align: "left", showarrow: false, ...place }));
}

// Wrap the legend's names. Below a narrow chart, the legend gets room of its own.
function fitLegend(data, layout, widthPx) {
  const listed = data.filter((trace) => trace.name && trace.showlegend !== false);
  if (layout.showlegend === false || !listed.length) return;
  const isBeside = widthPx >= LEGEND_BESIDE_FROM_PX;
  for (const trace of listed) trace.name = wrapped(trace.name, isBeside ? 0.4 * widthPx : widthPx - 60);
  let legendPx = listed.reduce((sum, trace) => sum + 5 + 16 * lineCount(trace.name), 12);
  if (isBeside) {
    layout.height = Math.max(layout.height, legendPx + 80);
    return;
  }
  const entryPx = 50 + widestPx(listed.map((trace) => trace.name));
  const columns = Math.floor((widthPx - 20) / entryPx);
  if (columns > 1) legendPx = 12 + 21 * Math.ceil(listed.length / columns);
  const hasRows = layout.yaxis?.meta === "rows";
  layout.height = (hasRows ? layout.height : 320) + legendPx;
  layout.margin = { ...layout.margin, b: 48 + legendPx };
  const place = { xref: "container", yref: "container", x: 0, y: 0, yanchor: "bottom" };
  layout.legend = { ...layout.legend, ...place, orientation: "h", traceorder: "normal", maxheight: legendPx + 20 };
}

// Return a chart's data and layout for one width and theme.
function fitted(element, widthPx, theme) {
  const swap = (key, value) =>
    /color$/.test(key) && typeof value === "string"
      ? (theme.swaps[value.slice(0, 7)] ?? value.slice(0, 7)) + value.slice(7)
      : value;
  const { data, layout, height } = JSON.parse(JSON.stringify(figures[element.dataset.index]), swap);
  const axis = { gridcolor: theme.grid, zerolinecolor: theme.zero, tickformat: ",.6~r" };
  const look = {
    font: { ...font, color: theme.text },
    paper_bgcolor: theme.page,
    plot_bgcolor: theme.page,
    margin: { l: 60, r: 16, t: 28, b: 48 },
    showlegend: true,
    legend: { tracegroupgap: 0, bgcolor: "rgba(0,0,0,0)" },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    shapedefaults: { line: { color: theme.text, width: 1 }, layer: "below" },
    xaxis: axis,
    yaxis: axis,
  };
  const traces = {
    bar: [{ error_x: { color: theme.text } }],
    heatmap: [{ autocolorscale: false, colorscale: [...theme.heat.entries()] }],
  };
  Object.assign(layout, { template: { layout: look, data: traces }, width: widthPx, height });
  fitRowNames(data, layout, widthPx);
  fitLegend(data, layout, widthPx);
  return { data, layout };
}

function draw(element, widthPx, themeName) {
  const state = `${widthPx} ${themeName}`;
  if (element.dataset.state === state || widthPx < 100) return;
  element.dataset.state = state;
  const { data, layout } = fitted(element, widthPx, THEMES[themeName]);
  element.style.height = `${layout.height}px`;
  const config = { displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]] };
  const drawn = Plotly.newPlot(element, data, layout, config);
  for (const svg of element.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${widthPx} ${layout.height}`);
  }
  return drawn;
}

let isPrinting = false;

// Draw one chart at a time, so that the page can be read and scrolled while the rest are drawn.
async function drawForScreen() {
  for (const element of charts) {
    await new Promise((resolve) => setTimeout(resolve));
    if (isPrinting) return;
    await draw(element, element.clientWidth, dark.matches ? "dark" : "light");
  }
  document.body.dataset.drawn = "true";
}

// The browser prints as soon as this returns, so every chart is drawn at once.
addEventListener("beforeprint", () => {
  isPrinting = true;
  for (const element of charts) draw(element, PAPER_PX, "light");
});
addEventListener("afterprint", () => {
  isPrinting = false;
  drawForScreen();
});
dark.addEventListener("change", drawForScreen);
new ResizeObserver(drawForScreen).observe(document.querySelector("header"));

for (const element of charts) {
  const section = element.parentElement;
  section.querySelector(".save").addEventListener("click", () => {
    const title = section.querySelector("h2");
    const figure = fitted(element, SAVED_PX, THEMES.light);
    // The saved chart shows what the reader has zoomed to and chosen in the legend.
    element.data?.forEach((trace, index) => (figure.data[index].visible = trace.visible));
    for (const name of figure.layout.yaxis?.meta === "rows" ? ["xaxis"] : ["xaxis", "yaxis"]) {
      const { range, autorange } = element.layout?.[name] ?? {};
      if (range && !autorange) figure.layout[name].range = [...range];
    }
    figure.layout.title = { text: title.innerHTML, font: { size: 14 }, x: 0.01 };
    figure.layout.margin = { ...figure.layout.margin, t: 44 };
    const filename = title.textContent.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
    const { width, height } = figure.layout;
    Plotly.downloadImage(figure, { format: "svg", filename, width, height });
  });
}

// A long table opens with some of its rows. Sorting chooses from all of them.
function makeSortable(table, columns) {
  const headings = [...table.tHead.rows[0].cells];
  const order = [...columns[0].texts.keys()];
  let count = table.tBodies[0].rows.length;
  const more = Object.assign(document.createElement("button"), { className: "more", type: "button" });

  function show() {
    const body = document.createElement("tbody");
    for (const index of order.slice(0, count)) {
      const row = body.insertRow();
      columns.forEach(({ texts }, column) => {
        const { className } = headings[column];
        Object.assign(row.insertCell(), { className, textContent: texts[index] });
      });
    }
    table.tBodies[0].replaceWith(body);
    label();
  }

  function label() {
    const left = order.length - count;
    more.hidden = left <= 0;
    more.textContent = `Show more of the ${order.length.toLocaleString("en")} rows`;
  }

  const byName = new Intl.Collator("en", { numeric: true }).compare;
  headings.forEach((heading, column) =>
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const { texts, values } = columns[column];
      const isEmpty = (index) => (values ? values[index] === null : texts[index] === "");
      const compare = (a, b) => (values ? values[a] - values[b] : byName(texts[a], texts[b]));
      order.sort((a, b) => isEmpty(a) - isEmpty(b) || sign * compare(a, b)); // Empty cells go last.
      show();
    }),
  );
  more.addEventListener("click", () => {
    count += MORE_ROWS;
    show();
  });
  table.parentElement.after(more);
  label();
}

const tables = JSON.parse(document.getElementById("tables").textContent);
for (const table of document.querySelectorAll("table")) makeSortable(table, tables[table.dataset.index]);
