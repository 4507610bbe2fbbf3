// A box on the query, drawn by pointer or keyboard. Its edges are shares of the picture, from 0 to 1.

const LEAST_SIDE = 0.03;
const STEP = 0.05;
const ARROWS = { ArrowLeft: [-STEP, 0], ArrowRight: [STEP, 0], ArrowUp: [0, -STEP], ArrowDown: [0, STEP] };

const within = (value, least, most) => Math.min(Math.max(value, least), most);

export class Box {
  edges = null; // left, top, right and bottom

  constructor(stage, frame, onChange) {
    this.frame = frame;
    let start = null;
    let before = null;
    const point = (event) => {
      const area = stage.getBoundingClientRect();
      const shares = [(event.clientX - area.left) / area.width, (event.clientY - area.top) / area.height];
      return shares.map((share) => within(share, 0, 1));
    };

    stage.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      [start, before] = [point(event), this.edges];
      stage.setPointerCapture(event.pointerId);
    });
    stage.addEventListener("pointermove", (event) => {
      if (!start) return;
      const [x, y] = point(event);
      const edges = [Math.min(x, start[0]), Math.min(y, start[1]), Math.max(x, start[0]), Math.max(y, start[1])];
      this.set(Math.min(edges[2] - edges[0], edges[3] - edges[1]) < LEAST_SIDE ? before : edges);
    });
    stage.addEventListener("pointerup", () => {
      if (start && this.edges !== before) onChange();
      start = null;
    });
    stage.addEventListener("pointercancel", () => {
      if (start) this.set(before);
      start = null;
    });
    stage.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.set(null);
      if (event.key === "Escape" || event.key === "Enter") onChange();
      if (event.key in ARROWS) {
        event.preventDefault();
        this.set(this.edges ? moved(this.edges, ARROWS[event.key], event.shiftKey) : [0.25, 0.25, 0.75, 0.75]);
      }
    });
  }

  set(edges) {
    this.edges = edges;
    this.frame.hidden = !edges;
    if (edges) {
      const [left, top, right, bottom] = edges.map((edge) => 100 * edge);
      this.frame.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    }
  }
}

function moved([left, top, right, bottom], [x, y], resizes) {
  if (resizes) return [left, top, within(right + x, left + STEP, 1), within(bottom + y, top + STEP, 1)];
  [x, y] = [within(x, -left, 1 - right), within(y, -top, 1 - bottom)];
  return [left + x, top + y, right + x, bottom + y];
}
