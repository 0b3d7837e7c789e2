// The page shows the state of a visit, which the program keeps, and asks for it again and again. So a lost connection or
// a reload loses nothing. Whatever a person or the model wrote is set as `textContent`, which reads no markup.
import { Viewer } from "./viewer.js";

const BUSY_POLL_MS = 150;
const IDLE_POLL_MS = 30_000; // which keeps the visit from expiring
const RETRY_MS = 1000;
const find = (selector) => document.querySelector(selector);
const player = find("video");
const viewer = new Viewer(find("#viewer"), (pose) => choosePose(pose, true));

let model;
let visitId = sessionStorage.getItem("visit");
let scene = null;
let isAnswering = false;
let opening = null; // the upload that is under way
let timer;
let latestRefresh = 0;

class Refused extends Error {}

// A lost connection throws another kind of error.
async function call(address, options) {
  const response = await fetch(address, options);
  const body = await response.json();
  if (!response.ok) throw new Refused(typeof body.detail === "string" ? body.detail : "That was not understood.");
  return body;
}

function showError(message) {
  find("#error").hidden = !message;
  find("#error").textContent = message;
}

const explain = (error) => (error instanceof Refused ? error.message : "The program cannot be reached; try again.");
const isActive = (job) => ["waiting", "running"].includes(job.status);

// ---- The video

async function open(address, file) {
  if (file?.size > model.max_upload_mb * 2 ** 20) {
    return showError(`${file.name} is over ${model.max_upload_mb} MB; choose a shorter video.`);
  }
  switchTo(null);
  const attempt = (opening = new AbortController());
  find("#video-facts").textContent = `Opening ${file?.name ?? "the sample"}…`;
  try {
    switchTo((await call(address, { method: "PUT", body: file, signal: attempt.signal })).id);
  } catch (error) {
    if (attempt.signal.aborted) return;
    switchTo(null);
    showError(explain(error));
  }
}

const openFile = (file) => file && open(`visits?name=${encodeURIComponent(file.name)}`, file);

// Ends the earlier visit, with its jobs, and clears all that was shown of it.
function switchTo(id) {
  opening?.abort();
  if (visitId && visitId !== id) fetch(`visits/${visitId}`, { method: "DELETE" }).catch(() => {}); // or it expires
  [visitId, scene, opening] = [id, null, null];
  sessionStorage.setItem("visit", id ?? "");
  showError("");
  showChat([]);
  find("#video-facts").textContent = "";
  find("#invitation").hidden = Boolean(id);
  find(".screen img").hidden = find("#scene").hidden = find("#path").hidden = true;
  player.hidden = find("#remove").hidden = !id;
  if (!id) {
    player.removeAttribute("src");
    return player.load();
  }
  player.src = `visits/${id}/video`;
  for (const suffix of ["json", "tum"]) find(`#${suffix}`).href = `visits/${id}/path.${suffix}`;
  refresh();
}

// For a format that the browser cannot play.
function showFrame(index) {
  if (!visitId || !(player.error || (player.readyState && !player.videoWidth))) return;
  player.hidden = true;
  Object.assign(find(".screen img"), { hidden: false, src: `visits/${visitId}/frames/${index}` });
}

// ---- The visit's state

async function refresh() {
  clearTimeout(timer);
  const [id, number] = [visitId, ++latestRefresh];
  const isOutdated = () => id !== visitId || number !== latestRefresh;
  if (!id) return;
  try {
    const state = await call(`visits/${id}`);
    const newScene = state.path.status === "done" && !scene ? await call(`visits/${id}/scene`) : null;
    if (isOutdated()) return;
    find("#offline").hidden = true;
    timer = setTimeout(refresh, [state.path, ...state.chat].some(isActive) ? BUSY_POLL_MS : IDLE_POLL_MS);
    setText(find("#video-facts"), `${state.name}: ${state.facts}`);
    showChat(state.chat);
    if (newScene) showScene(newScene);
    showPathStatus(state.path);
  } catch (error) {
    if (isOutdated()) return;
    find("#offline").hidden = error instanceof Refused;
    if (error instanceof Refused) {
      switchTo(null);
      showError(error.message);
    } else {
      timer = setTimeout(refresh, RETRY_MS);
    }
  }
}

// Returns whether the program took it.
async function act(action, body = {}) {
  showError("");
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    await call(`visits/${visitId}/${action}`, options);
    return true;
  } catch (error) {
    showError(explain(error));
    return false;
  } finally {
    refresh();
  }
}

// Setting the same text again would clear a selection, and make a screen reader repeat it.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// ---- The chat

function paragraph(className) {
  return Object.assign(document.createElement("p"), { className });
}

function noteOn(exchange) {
  if (exchange.status === "stopped") return "Stopped. The model will not remember this question.";
  if (isActive(exchange) && !exchange.answer) return "Looking at the video…";
  return exchange.is_cut_off ? "The answer reached the length limit. Ask for the rest." : "";
}

function showChat(chat) {
  const log = find("#log");
  const follows = log.scrollTop + log.clientHeight > log.scrollHeight - 40 || chat.length > log.children.length;
  while (log.children.length > chat.length) log.lastChild.remove();
  chat.forEach((exchange, number) => {
    if (!log.children[number]) {
      log.appendChild(document.createElement("div")).append(...["question", "answer", "note", "error"].map(paragraph));
    }
    const texts = [exchange.question, exchange.answer, noteOn(exchange), exchange.error ?? ""];
    texts.forEach((text, part) => setText(log.children[number].children[part], text));
  });
  if (follows) log.scrollTop = log.scrollHeight;
  isAnswering = chat.some(isActive);
  find("#ask").disabled = isAnswering;
  find("#stop-answer").disabled = !isAnswering;
  find("#clear-chat").disabled = !chat.length;
}

async function ask(question) {
  if (!question.trim() || isAnswering) return;
  if (!visitId) return showError("Choose a video first, or try the sample.");
  isAnswering = true;
  latestRefresh++; // a state that is on its way does not know of this question
  const box = find("#question");
  const wasTyped = box.value === question;
  if (wasTyped) box.value = "";
  if (await act("ask", { question })) return;
  isAnswering = false;
  if (wasTyped) box.value = question;
}

// ---- The path

const currentShot = () => scene.shots[find("#shot").value];

function showPathStatus(job) {
  const texts = { waiting: "Waiting for its turn…", running: "Finding it…", stopped: "Stopped.", failed: job.error };
  const measured = scene && `${scene.measured} of ${scene.poses} poses are measured from the pixels.`;
  setText(find("#path-status"), texts[job.status] ?? measured);
  find("#path-status").classList.toggle("error", job.status === "failed");
  find("#path").hidden = false;
  find("progress").value = job.progress;
  find("progress").hidden = find("#stop-path").hidden = !isActive(job);
  find("#find-path").hidden = isActive(job) || job.status === "done";
}

function showScene(found) {
  scene = found;
  find("#path").hidden = find("#scene").hidden = false;
  const label = (shot, number) => `Shot ${number + 1} of ${scene.shots.length}, from ${shot.timestamps[0].toFixed(1)} s`;
  find("#shot").replaceChildren(...scene.shots.map((shot, number) => new Option(label(shot, number), number)));
  find("#shot").hidden = scene.shots.length < 2;
  showShot(0);
  choosePose(0, false);
}

// Shots share no world, so the view holds one at a time.
function showShot(number) {
  find("#shot").value = number;
  find("#pose").max = currentShot().timestamps.length - 1;
  viewer.show(currentShot());
}

function choosePose(number, movesPlayer) {
  const shot = currentShot();
  const position = shot.world_from_camera[number].map((row, axis) => `${"xyz"[axis]} ${row[3].toFixed(2)}`).join(", ");
  find("#pose").value = number;
  find("#pose-facts").textContent =
    `Frame ${shot.frame_indices[number]}, at ${shot.timestamps[number].toFixed(2)} s. ` +
    `Position: ${position} (${scene.is_metric ? "metres" : "arbitrary scale"}). ` +
    (shot.is_measured[number] ? "Measured from the pixels." : "Not measured: the model's guess.");
  viewer.choose(number);
  showFrame(shot.frame_indices[number]);
  if (movesPlayer) player.currentTime = shot.timestamps[number] + 1e-3; // safely inside that frame
}

function followPlayer() {
  if (!scene) return;
  const hasBegun = (time) => time <= player.currentTime;
  const shot = Math.max(scene.shots.findLastIndex((one) => hasBegun(one.timestamps[0])), 0);
  if (shot !== Number(find("#shot").value)) showShot(shot);
  choosePose(Math.max(currentShot().timestamps.findLastIndex(hasBegun), 0), false);
}

// ---- Events

const on = (selector, type, handle) => find(selector).addEventListener(type, handle);

function listen() {
  on("#choose", "click", () => find("#file").click());
  on("#file", "change", ({ target }) => {
    openFile(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  });
  on("#sample", "click", () => open("visits/sample"));
  on("#remove", "click", () => switchTo(null));
  on("form", "submit", (event) => {
    event.preventDefault();
    ask(find("#question").value);
  });
  on("#examples", "click", ({ target, detail }) => target.matches("button") && detail < 2 && ask(target.textContent));
  for (const action of ["stop-answer", "clear-chat", "stop-path", "find-path"]) on(`#${action}`, "click", () => act(action));
  on("#shot", "change", ({ target }) => {
    showShot(target.value);
    choosePose(0, true);
  });
  on("#pose", "input", ({ target }) => choosePose(Number(target.value), true));
  on("#reset", "click", () => viewer.reset());
  on("video", "timeupdate", followPlayer);
  for (const type of ["error", "loadedmetadata"]) on("video", type, () => showFrame(0));
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type === "drop") openFile(event.dataTransfer.files[0]);
    });
  }
  addEventListener("pagehide", () => visitId && navigator.sendBeacon(`visits/${visitId}/leave`));
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
}

const withText = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

model = await call("model");
find("#model summary").textContent = model.about;
find("#model ul").append(...model.limits.map((limit) => withText("li", limit)));
find("#examples").append(...model.examples.map((example) => withText("button", example)));
find("#invitation").textContent = `Drop a video anywhere on this page, up to ${model.max_upload_mb} MB.`;
listen();
switchTo(visitId || null);
