// One shot in 3-D, drawn by Plotly, which also handles the mouse. Keys and two-finger gestures are added here.
const HOME = { eye: { x: 0.55, y: -1.2, z: 0.8 }, center: { x: 0, y: 0, z: 0 }, up: { x: 0, y: 0, z: 1 } };
const COLOURS = { measured: "#3b82f6", guessed: "#8b93a1", chosen: "#f97316" };
const NUM_CAMERAS = 16; // that are drawn along the path
const CHOSEN_TRACE = 4;
const STEP = 0.15; // of a key press: radians, or a share of the distance

// Our y points down and z forward; Plotly's z points up. A null point breaks a line.
const trace = (points) => ({
  type: "scatter3d",
  x: points.map((point) => point && point[0]),
  y: points.map((point) => point && point[2]),
  z: points.map((point) => point && -point[1]),
});
const position = (pose) => pose.map((row) => row[3]);
const extent = (points) => Math.hypot(...[0, 1, 2].map((axis) => spread(points.map((point) => point[axis]))));
const spread = (values) => Math.max(...values) - Math.min(...values);

// The edges of a camera's view, as one broken line. A peak marks the top of the picture.
function frustum(pose, [across, down], depth) {
  const at = (x, y) => pose.map((row) => row[3] + depth * (row[0] * x * across + row[1] * y * down + row[2]));
  const [apex, a, b, c, d] = [position(pose), at(-1, -1), at(1, -1), at(1, 1), at(-1, 1)];
  return [apex, a, b, apex, c, d, apex, null, b, c, null, d, a, at(0, -1.4), b, null];
}

export class Viewer {
  constructor(element, onChoose) {
    Object.assign(this, { element, onChoose });
    element.addEventListener("keydown", (event) => this.press(event));
    for (const type of ["touchstart", "touchmove"]) {
      element.addEventListener(type, (event) => this.touch(event), { capture: true, passive: false });
    }
  }

  show(shot) {
    const poses = shot.world_from_camera;
    const positions = poses.map(position);
    this.shot = shot;
    this.chosen = 0;
    this.depth = Math.max(0.06 * extent(positions), 0.02 * extent([...positions, ...shot.points])) || 1;
    const path = (name, color, isMeasured) => ({
      ...trace(positions.map((point, number) => (shot.is_measured[number] === isMeasured ? point : null))),
      name,
      mode: "lines+markers",
      line: { color, width: 4 },
      marker: { color, size: 2.5, symbol: isMeasured ? "circle" : "x" },
      hoverinfo: "none",
    });
    const lines = (name, points, color, width) => ({ ...trace(points), name, mode: "lines", line: { color, width } });
    const cameras = poses.filter((_, number) => number % Math.ceil(poses.length / NUM_CAMERAS) === 0);
    const traces = [
      path("Measured", COLOURS.measured, true),
      path("Not measured", COLOURS.guessed, false),
      { ...trace(shot.points), name: "Scene", mode: "markers", marker: { color: shot.colours, size: 2 } },
      lines("Cameras", cameras.flatMap((pose) => this.outline(pose)), COLOURS.guessed, 1.5),
      lines("This frame", this.outline(poses[0]), COLOURS.chosen, 5),
    ];
    const axis = { visible: false, showspikes: false };
    const layout = {
      scene: { aspectmode: "data", camera: structuredClone(HOME), xaxis: axis, yaxis: axis, zaxis: axis },
      legend: { orientation: "h", y: 1, itemsizing: "constant" },
      font: { color: "#7c8698" },
      margin: { l: 0, r: 0, t: 0, b: 0 },
      paper_bgcolor: "rgba(0, 0, 0, 0)",
    };
    const data = traces.map((one) => ({ hoverinfo: "skip", ...one }));
    Plotly.newPlot(this.element, data, layout, { displayModeBar: false, responsive: true });
    // Plotly reports a click from inside its drawing, where drawing again would never end.
    this.element.on("plotly_click", ({ points }) => setTimeout(() => this.onChoose(points[0].pointNumber)));
  }

  outline(pose) {
    return frustum(pose, this.shot.half_view, this.depth);
  }

  choose(number) {
    if (number === this.chosen) return;
    this.chosen = number;
    const { x, y, z } = trace(this.outline(this.shot.world_from_camera[number]));
    Plotly.restyle(this.element, { x: [x], y: [y], z: [z] }, CHOSEN_TRACE);
  }

  reset() {
    Plotly.relayout(this.element, { "scene.camera": structuredClone(HOME) });
  }

  // `turn` and `tilt` are radians about the centre, `right` and `up` move that, and `zoom` divides the distance.
  move({ turn = 0, tilt = 0, right = 0, up = 0, zoom = 1 }) {
    const { eye, center } = this.element.layout.scene.camera;
    const [x, y, z] = [eye.x - center.x, eye.y - center.y, eye.z - center.z];
    const distance = Math.min(Math.max(Math.hypot(x, y, z) / zoom, 0.05), 20);
    const azimuth = Math.atan2(y, x) + turn;
    const elevation = Math.min(Math.max(Math.atan2(z, Math.hypot(x, y)) + tilt, -1.5), 1.5);
    const [cos, sin] = [Math.cos(azimuth), Math.sin(azimuth)];
    const moved = { x: center.x - distance * right * sin, y: center.y + distance * right * cos, z: center.z + distance * up };
    const flat = distance * Math.cos(elevation);
    const from = { x: moved.x + flat * cos, y: moved.y + flat * sin, z: moved.z + distance * Math.sin(elevation) };
    Plotly.relayout(this.element, { "scene.camera": { eye: from, center: moved, up: HOME.up } });
  }

  press(event) {
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const zoom = { "+": 1 + STEP, "=": 1 + STEP, "-": 1 / (1 + STEP) }[event.key];
    if (event.ctrlKey || event.metaKey || !(arrow || zoom || event.key === "0")) return;
    event.preventDefault();
    if (zoom) return this.move({ zoom });
    if (!arrow) return this.reset();
    const [across, upward] = arrow.map((sign) => sign * STEP);
    this.move(event.shiftKey ? { right: across / 3, up: upward / 3 } : { turn: across, tilt: upward });
  }

  touch(event) {
    if (event.touches.length !== 2) return;
    event.preventDefault();
    event.stopPropagation();
    const [first, second] = event.touches;
    const [x, y] = [(first.clientX + second.clientX) / 2, (first.clientY + second.clientY) / 2];
    const gap = Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    const [before, height] = [this.fingers, this.element.clientHeight];
    this.fingers = { x, y, gap };
    if (event.type === "touchmove" && before?.gap) {
      this.move({ zoom: gap / before.gap, right: (before.x - x) / height, up: (y - before.y) / height });
    }
  }
}
