"use strict";
(() => {
  const ROWS_AT_FIRST = 12;
  const LONG_CELL = 28;
  const PRINT_WIDTH = 640;
  const NARROW = 420;
  const LEGEND_ROOM = 100;
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

  // Charts

  function draw(chart) {
    const source = chart.querySelector("script");
    if (!source) return;
    const { data, layout = {} } = JSON.parse(source.textContent);
    source.remove();
    const clear = "rgba(0,0,0,0)";
    const theme = {
      paper_bgcolor: clear,
      plot_bgcolor: clear,
      font: { family: getComputedStyle(document.body).fontFamily, size: 12 },
      modebar: { bgcolor: clear, color: "#868e99", activecolor: "#3b82d6" },
      margin: { l: 56, r: 16, t: 32, b: 44 },
      // On a touch screen, a drag should scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    };
    // Only buttons that work offline, and send the figure nowhere.
    const config = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]] };
    if (layout.xaxis?.fixedrange) config.displayModeBar = false;
    // A narrow chart stacks its legend, which would take the room of the plot.
    if (chart.clientWidth < NARROW && data.length > 3) chart.style.height = `${chart.clientHeight + LEGEND_ROOM}px`;
    const size = { width: chart.clientWidth, height: chart.clientHeight };
    Plotly.newPlot(chart, data, { ...theme, ...layout, ...size }, config).then(() => {
      chart.dataset.drawn = "";
      resized.observe(chart);
    });
  }

  function fit(chart, width) {
    if (width && chart.layout && chart.layout.width !== width) Plotly.relayout(chart, { width });
  }

  let printing = false;
  const resized = new ResizeObserver((entries) => {
    if (!printing) entries.forEach(({ target }) => fit(target, target.clientWidth));
  });
  const folded = (chart) => chart.closest("details:not([open])");
  const nearby = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && !folded(target) && draw(target)),
    { rootMargin: "400px" },
  );
  function watchCharts(root) {
    for (const chart of all(".chart", root)) {
      nearby.unobserve(chart);
      if (!folded(chart)) nearby.observe(chart);
    }
  }
  watchCharts(document);
  document.addEventListener("toggle", (event) => watchCharts(event.target), true);

  addEventListener("beforeprint", () => {
    printing = true;
    for (const chart of all(".chart").filter((chart) => !folded(chart))) {
      draw(chart);
      fit(chart, PRINT_WIDTH);
    }
  });
  addEventListener("afterprint", () => {
    printing = false;
    all(".chart").forEach((chart) => fit(chart, chart.clientWidth));
  });

  // Tables

  const collator = new Intl.Collator("en", { numeric: true });

  function sortKeys(cells) {
    if (cells.some((cell) => "number" in cell.dataset)) return cells.map((cell) => Number(cell.dataset.number));
    if (cells.some((cell) => "text" in cell.dataset)) return cells.map((cell) => cell.dataset.text);
    const plain = cells.map((cell) => cell.textContent);
    const numbers = plain.map((text) => (text ? Number(text.replace(/[,%]/g, "")) : NaN));
    return numbers.every((number, row) => !plain[row] || !Number.isNaN(number)) ? numbers : plain;
  }

  function sorted(rows, column, direction) {
    const keys = sortKeys(rows.map((row) => row.cells[column]));
    const unknown = (key) => key === undefined || key === "" || Number.isNaN(key);
    const compare = (a, b) => {
      if (unknown(a) || unknown(b)) return unknown(a) - unknown(b);
      return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
    };
    return [...rows.keys()].sort((a, b) => compare(keys[a], keys[b])).map((row) => rows[row]);
  }

  function enliven(holder) {
    const body = holder.querySelector("tbody");
    const headers = all("th", holder);
    let rows = [...body.rows];
    let limit = rows.length > ROWS_AT_FIRST + 4 ? ROWS_AT_FIRST : Infinity;
    const filter = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
    const count = make("span", { className: "quiet", ariaLive: "polite" });
    const more = make("button", { textContent: "Show all" });

    function show() {
      const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
      const text = (row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      let matches = 0;
      for (const row of rows) {
        const own = words.length ? text(row) : "";
        row.hidden = !words.every((word) => own.includes(word)) || ++matches > limit;
      }
      const shown = Math.min(matches, limit);
      count.textContent = shown < rows.length ? `${shown} of ${matches}${words.length ? " matching" : ""} rows` : "";
      more.hidden = matches <= limit;
    }

    filter.oninput = show;
    more.onclick = () => {
      limit = Infinity;
      show();
    };
    headers.forEach((header, column) => {
      const button = make("button", { textContent: header.textContent });
      header.replaceChildren(button);
      button.onclick = () => {
        const descending = header.ariaSort ? header.ariaSort === "ascending" : header.classList.contains("n");
        headers.forEach((other) => other.removeAttribute("aria-sort"));
        header.setAttribute("aria-sort", descending ? "descending" : "ascending");
        rows = sorted(rows, column, descending ? -1 : 1);
        rows.forEach((row) => body.append(row));
        show();
      };
    });
    const tools = make("div", { className: "tools" });
    tools.append(filter, count, more);
    holder.prepend(tools);
    show();
  }

  all(".data").filter((holder) => holder.querySelector("tbody").rows.length > 1).forEach(enliven);
  // Long names break anywhere, and short ones never do.
  all("td:not(.n)").forEach((cell) => cell.textContent.length > LONG_CELL && cell.classList.add("long"));

  // Copy buttons, and links to folded parts

  for (const holder of all(".copyable")) {
    const code = holder.querySelector("pre");
    const button = holder.appendChild(make("button", { textContent: "Copy" }));
    button.onclick = async () => {
      try {
        await navigator.clipboard.writeText(code.textContent);
        button.textContent = "Copied";
      } catch {
        // Pages served over plain HTTP have no clipboard API.
        getSelection().selectAllChildren(code);
        button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
      }
      setTimeout(() => (button.textContent = "Copy"), 2000);
    };
  }

  function unfold(hash) {
    const target = document.getElementById(hash.slice(1));
    for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  }
  unfold(location.hash);
  document.addEventListener("click", (event) => unfold(event.target.closest("a[href^='#']")?.hash ?? ""));
})();
