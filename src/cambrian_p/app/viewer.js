// The 3-D view. Gradio supplies `element`, `props` and `watch`. Axes are OpenCV's, so y points down, as on a canvas.
const find = (selector) => element.querySelector(selector);
const HOME = { yaw: -0.5, pitch: 0.6, zoom: 1 };
const EYE_DISTANCE = 4; // in radii of the path
let view = { ...HOME };
let cameras = [];
let chosen = 0;

const position = (pose) => [pose[0][3], pose[1][3], pose[2][3]];

// Each camera's position and the corners of its picture, in a world where the path fills the unit sphere.
function place(scene) {
  const points = scene.world_from_camera.filter(Boolean).map(position);
  const along = (axis) => points.map((point) => point[axis]);
  const centre = [0, 1, 2].map((axis) => (Math.min(...along(axis)) + Math.max(...along(axis))) / 2);
  const centred = (point) => point.map((value, axis) => value - centre[axis]);
  const radius = Math.max(...points.map((point) => Math.hypot(...centred(point)))) || 1;
  const [height, width] = scene.size_hw;
  return scene.world_from_camera.flatMap((pose, number) => {
    if (!pose) return [];
    const matrix = scene.intrinsics[number];
    const [fx, fy] = matrix ? [matrix[0][0], matrix[1][1]] : [width, width];
    const apex = centred(position(pose)).map((value) => value / radius);
    const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([right, down]) => {
      const ray = [(right * width) / 2 / fx, (down * height) / 2 / fy, 1];
      const length = 0.2 / Math.hypot(...ray);
      return apex.map((value, axis) => value + length * ray.reduce((sum, part, i) => sum + pose[axis][i] * part, 0));
    });
    return [{ number, apex, corners, segment: scene.segments[number] }];
  });
}

function project([x, y, z]) {
  const { clientWidth, clientHeight } = find("canvas");
  const right = x * Math.cos(view.yaw) + z * Math.sin(view.yaw);
  const ahead = z * Math.cos(view.yaw) - x * Math.sin(view.yaw);
  const down = y * Math.cos(view.pitch) - ahead * Math.sin(view.pitch);
  const depth = EYE_DISTANCE + ahead * Math.cos(view.pitch) + y * Math.sin(view.pitch);
  const scale = (1.5 * view.zoom * Math.min(clientWidth, clientHeight)) / depth;
  return [clientWidth / 2 + scale * right, clientHeight / 2 + scale * down];
}

// Paths on either side of a scene cut share no world, so only the chosen pose's side is shown.
const shown = () => cameras.filter((camera) => camera.segment === props.value.segments[chosen]);

function draw() {
  const canvas = find("canvas");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!props.value) return;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = "round";
  const line = (points, colour, width) => {
    pen.beginPath();
    points.forEach((point) => pen.lineTo(...project(point)));
    Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
  };
  const frustum = ({ apex, corners }, colour, width) => {
    line([...corners, corners[0]], colour, width);
    corners.forEach((corner) => line([apex, corner], colour, width));
    line(corners.slice(0, 2), colour, 2.5 * width); // the top of the picture
  };

  const path = shown();
  const floor = Math.max(...path.map((camera) => camera.apex[1])) + 0.25;
  for (let step = -1; step <= 1; step += 0.25) {
    line([[step, floor, -1], [step, floor, 1]], "#8883", 1);
    line([[-1, floor, step], [1, floor, step]], "#8883", 1);
  }
  line(path.map((camera) => camera.apex), "#888", 2);
  path.forEach((camera, i) => {
    const saturation = props.value.is_measured[camera.number] ? 65 : 0;
    frustum(camera, `hsl(${230 - (110 * i) / path.length} ${saturation}% 50% / 0.7)`, 1);
  });
  path.filter((camera) => camera.number === chosen).forEach((camera) => frustum(camera, "#f97316", 2));
}

function choose(number) {
  const scene = props.value;
  const pose = scene.world_from_camera[number];
  const place = pose ? position(pose).map((value, axis) => `${"xyz"[axis]} ${value.toFixed(2)}`).join(", ") : "unknown";
  const shots = new Set(scene.segments);
  chosen = find("input").value = number;
  find("img").src = scene.pictures[number];
  find(".facts").textContent = [
    `Pose ${number + 1} of ${scene.pictures.length}`,
    `Frame ${scene.frame_indices[number]}, at ${scene.timestamps[number].toFixed(2)} s`,
    `Position: ${place} (${scene.is_metric ? "metres" : "arbitrary scale"})`,
    scene.is_measured[number] ? "Measured from the pixels" : "Not measured: the model's guess",
    shots.size > 1 ? `Shot ${[...shots].indexOf(scene.segments[number]) + 1} of ${shots.size}, shown alone` : "",
  ].join("\n");
  draw();
}

function show() {
  const scene = props.value;
  find(".frame").hidden = !scene;
  find(".legend").textContent = scene
    ? "Drag to turn, scroll to zoom, click a camera for its frame. Time runs from blue to green; grey is not measured."
    : "The camera's path appears here.";
  [view, cameras] = [{ ...HOME }, scene ? place(scene) : []];
  if (!scene) return draw();
  find("input").max = scene.pictures.length - 1;
  choose(0);
}

function onCanvas(type, handle) {
  const listener = (event) => props.value && event.target.matches("canvas") && handle(event);
  element.addEventListener(type, listener, { passive: false });
}

let dragged = 0;
onCanvas("pointerdown", (event) => {
  dragged = 0;
  event.target.setPointerCapture(event.pointerId);
});
onCanvas("pointermove", (event) => {
  if (!event.buttons) return;
  dragged += Math.hypot(event.movementX, event.movementY);
  view.yaw -= event.movementX / 120;
  view.pitch = Math.min(Math.max(view.pitch + event.movementY / 120, -Math.PI / 2), Math.PI / 2);
  draw();
});
onCanvas("click", (event) => {
  const away = ([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY);
  const distance = ({ apex, corners }) => Math.min(...[apex, ...corners].map(project).map(away));
  const [nearest] = shown().sort((first, second) => distance(first) - distance(second));
  if (dragged < 4 && nearest) choose(nearest.number);
});
onCanvas("wheel", (event) => {
  event.preventDefault();
  view.zoom = Math.min(Math.max(view.zoom * Math.exp(-event.deltaY / 600), 0.3), 20);
  draw();
});
element.addEventListener("input", (event) => choose(Number(event.target.value)));
new ResizeObserver(draw).observe(element);
watch("value", show);
show();
