// The label, the grouping and the conditions on other columns.

import { askJson } from "./api.js";

const $ = (id) => document.getElementById(id);
const SIGNS = { "=": "=", "!=": "≠", "<": "<", "<=": "≤", ">": ">", ">=": "≥" };

export class Filters {
  state = { label: "", group: "", conditions: [] };
  types = {};

  constructor(onChange) {
    this.change = (more) => {
      this.set({ ...this.state, ...more });
      onChange();
    };
    $("label").onchange = () => this.change({ label: $("label").value });
    $("group").onchange = () => this.change({ group: $("group").value });
    $("column").onchange = () => this.offerSigns();
    $("value").onfocus = () => this.offerValues();
    $("filter").onsubmit = (event) => {
      event.preventDefault();
      const condition = $("column").value + $("operator").value + $("value").value.trim();
      $("value").value = "";
      this.change({ conditions: [...new Set([...this.state.conditions, condition])] });
    };
  }

  get where() {
    return [...(this.state.label ? [`label=${this.state.label}`] : []), ...this.state.conditions];
  }

  set(state) {
    this.state = state;
    [$("label").value, $("group").value] = [state.label, state.group];
    $("chips").replaceChildren(
      ...state.conditions.map((condition) =>
        Object.assign(document.createElement("button"), {
          textContent: `${condition} ✕`,
          ariaLabel: `Remove the filter ${condition}`,
          onclick: () => this.change({ conditions: state.conditions.filter((other) => other !== condition) }),
        }),
      ),
    );
  }

  describe(labels, types) {
    const chosen = this.state.label ? { [this.state.label]: 0 } : {}; // it stays, though its last photo may have gone
    const counts = Object.entries({ ...chosen, ...labels });
    const columns = Object.keys((this.types = types));
    const groups = [...(counts.length ? ["label"] : []), ...columns];
    offer($("label"), [["", "All"], ...counts.map(([label, count]) => [label, `${label} (${count})`])]);
    offer($("group"), [["", "photo"], ...groups.map((column) => [column, column])]);
    offer($("column"), columns.map((column) => [column, column]));
    [$("label-setting").hidden, $("group-setting").hidden, $("filter").hidden] = [counts, groups, columns].map((each) => !each.length);
    this.offerSigns();
    this.set(this.state);
  }

  offerSigns() {
    const type = this.types[$("column").value];
    offer($("operator"), Object.entries(SIGNS).slice(0, type === "flag" ? 2 : undefined));
    $("value").placeholder = { flag: "true or false", number: "number" }[type] ?? "value";
  }

  async offerValues() {
    const values = await askJson(`columns/${encodeURIComponent($("column").value)}`).catch(() => []);
    $("values").replaceChildren(...values.map((value) => new Option(value)));
  }
}

function offer(select, options) {
  const { value } = select;
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([offered]) => offered === value)) select.value = value;
}
