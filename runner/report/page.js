// Draw one chart at a time, so that the page can be read and scrolled while the rest are drawn.
(async () => {
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const grid = { gridcolor: "#eceef2", zerolinecolor: "#c5cad3", tickformat: ",.6~r" };
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2330" },
    margin: { l: 60, r: 16, t: 28, b: 48 },
    showlegend: true,
    legend: { tracegroupgap: 0 },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    xaxis: grid,
    yaxis: grid,
  };
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  };
  for (const [index, element] of document.querySelectorAll(".chart").entries()) {
    await new Promise((resolve) => setTimeout(resolve));
    const { data, layout } = figures[index];
    await Plotly.newPlot(element, data, { template: { layout: look }, ...layout }, config);
  }
  document.body.dataset.drawn = "true";
})();
