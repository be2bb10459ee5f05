// Prepare MLflow's UI for a link that pages.py wrote. This script runs before MLflow's own, and
// writes the settings that MLflow reads from the browser's storage but not from an address.
(() => {
  const read = (key, otherwise) => JSON.parse(localStorage.getItem(key)) ?? otherwise;
  const write = (key, value) => localStorage.setItem(key, JSON.stringify(value));

  const MODE = "mlflow.workflowType_v1";
  const OURS = "opencl-runner"; // The ids of our charts and of their section begin with this.
  const RUN_NAME = "attributes.`Run Name`";
  const WIDTHS = {
    [RUN_NAME]: 330,
    "metrics.`time_s`": 125,
    "tags.`status`": 120,
    "tags.`statuses`": 200,
    "tags.`reason`": 600,
  };
  const EMPTY_COLUMNS = ["Source", "Models", "Dataset"].map((name) => `attributes.\`${name}\``);
  const CARD = "[data-testid=experiment-view-compare-runs-card]";
  const STYLE = `
    /* MLflow fades out a long description with a layer that swallows clicks on its links. */
    [data-testid=truncation-gradient] { pointer-events: none; }
    /* A long command or reason in a description would make the page wider than the window. */
    .note-view-outer-container :is(pre, code) { white-space: pre-wrap; overflow-wrap: anywhere; }
    /* A legend has only two lines, and the list of runs beside it cuts off their names. */
    ${CARD} > div:has(.js-plotly-plot) { display: flex; flex-direction: column; }
    ${CARD} div:has(.js-plotly-plot) { min-height: 0; }
    ${CARD} div:has(.js-plotly-plot) + div { height: auto; max-height: 160px; flex-shrink: 0; }`;

  // Show the link's columns in place of the last link's. Columns that the user chose stay.
  function showColumns(state, experiment, names) {
    const key = `${OURS}.columns.${experiment}`;
    const columns = names.map((name) => name.replace(/^(\w+)\.(.*)$/, "$1.`$2`"));
    const replaced = [...read(key, EMPTY_COLUMNS), ...columns];
    const chosen = (state.selectedColumns ?? []).filter((column) => !replaced.includes(column));
    state.selectedColumns = [...columns, ...chosen];
    state.columnOrder = [RUN_NAME, ...state.selectedColumns];
    state.columnWidths = { ...WIDTHS, ...state.columnWidths };
    write(key, columns);
  }

  // Put a section with the main charts above the others. Its title says what the step is.
  function showCharts(state, query) {
    const step = query.get("step");
    const further = query.get("further")?.split(",") ?? [];
    const metrics = new Set([query.get("chart"), ...further, "time_s"]);
    const charts = [...metrics].map((metric) => ({
      uuid: `${OURS}-${metric}-${step}-${query.get("scale")}`,
      metricSectionId: OURS,
      type: step ? "LINE" : "BAR",
      metricKey: metric,
      xAxisKey: "step",
      xAxisScaleType: query.get("scale") ?? "linear",
      scaleType: /^(time|span)_s$/.test(metric) ? (query.get("scale") ?? "linear") : "linear",
      lineSmoothness: 0,
      runsCountToCompare: 10,
      deleted: false,
      isGenerated: false,
    }));
    const name = step ? `The step is ${step === "size" ? "the size" : step}` : "Main figures";
    const section = { uuid: OURS, name, display: true, columns: 1, cardHeight: 520 };
    // MLflow adds a chart for every other metric to this section, but only if the section exists.
    const others = [{ uuid: "other-metrics", name: "Model metrics", display: true }];
    const notOurs = (items) => items.filter(({ uuid }) => !uuid.startsWith(OURS));
    state.compareRunSections = [section, ...notOurs(state.compareRunSections ?? others)];
    state.compareRunCharts = [...charts, ...notOurs(state.compareRunCharts ?? [])];
  }

  function openLink() {
    const [path, search] = location.hash.split("?");
    const query = new URLSearchParams(search);
    // MLflow's own links, such as a run's name in a list, drop `workflowType` from the address.
    // MLflow then uses the stored mode, which is GenAI by default.
    if (query.get("workflowType") === "machine_learning" || !read(MODE)) {
      write(MODE, "machine_learning");
    }
    // On a first visit, the Assistant's panel would take a quarter of the window.
    write("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", true);

    const experiment = path.match(/^#\/experiments\/(\w+)\/runs$/)?.[1];
    if (!experiment || !(query.has("columns") || query.has("chart"))) return;
    const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
    const state = read(key, {});
    if (query.has("columns")) showColumns(state, experiment, query.get("columns").split(","));
    if (query.has("chart")) showCharts(state, query);
    write(key, state);
  }

  openLink();
  document.head.appendChild(document.createElement("style")).textContent = STYLE;
  // A link that is pasted into an open tab loads no new page, so MLflow would not read the storage.
  // MLflow's own steps in the history have a `state`, and a pasted link has none.
  addEventListener("popstate", (event) => {
    if (event.state === null && location.hash.includes("workflowType=machine_learning")) {
      event.stopImmediatePropagation();
      location.reload();
    }
  });
})();
