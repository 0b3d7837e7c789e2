"""The page's layout and events. Whatever a person or the model wrote goes into text boxes, which read no markup."""

from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from ..inference.descriptions import known_wordings, model_limits
from ..inference.facade import CambrianP
from .visit import Visit

KEPT_SECONDS = 3600
POSE_COUNTS = (8, 16, 32, 64, 128, 256)
_HERE = Path(__file__).parent


def build_page(model: CambrianP, name: str, num_frames: int | None, max_upload_mb: int) -> gr.Blocks:
    config, processor = model.model.config, model.processor
    has_poses = config.gives_poses
    limits = "".join(f"<li>{escape(limit)}</li>" for limit in model_limits(config, processor, num_frames))
    name = Path(name).resolve().name if Path(name).is_dir() else name

    with gr.Blocks(title="Cambrian-P", analytics_enabled=False, delete_cache=(600, KEPT_SECONDS)) as page:
        visit = gr.State(time_to_live=KEPT_SECONDS)
        gr.HTML(f"<h1>Cambrian-P</h1>Running <b>{escape(name)}</b><ul>{limits}</ul>", elem_id="model")
        with gr.Row():
            with gr.Column(scale=2):
                video = gr.File(label=f"A video, up to {max_upload_mb} MB", height=150, elem_id="video")
                status = gr.Textbox("Drop a video in.", label="Status", interactive=False, lines=2, elem_id="status")
                question = gr.Textbox(label="Question")
                asking = gr.Button("Ask", variant="primary")
                transcript = gr.Textbox(label="Answers", interactive=False, lines=6, max_lines=14, elem_id="answers")
                for wording in known_wordings(processor):
                    example = gr.Button(wording, size="sm")
                    example.click(None, example, question, js="text => text")
            with gr.Column(scale=3, visible=has_poses):
                viewer = gr.HTML(
                    html_template=(_HERE / "viewer.html").read_text(encoding="utf-8"),
                    css_template=(_HERE / "viewer.css").read_text(encoding="utf-8"),
                    js_on_load=(_HERE / "viewer.js").read_text(encoding="utf-8"),
                    elem_id="viewer",
                )
                count = gr.Radio(POSE_COUNTS, value=32, label="Poses, evenly spread")
                with gr.Row():
                    files = [gr.DownloadButton(f"Download {kind}", interactive=False) for kind in ("JSON", "TUM")]

        def open_upload(path: str | None) -> dict[Any, Any]:
            cleared: dict[Any, Any] = {visit: None, status: "Drop a video in.", transcript: "", viewer: None}
            cleared |= {file: gr.update(value=None, interactive=False) for file in files}
            try:
                opened = Visit(model, Path(path), num_frames) if path else None
            except (ValueError, OSError) as error:
                return cleared | {status: _explain(error, Path(path or ""))}
            return cleared | ({visit: opened, status: _describe(opened)} if opened else {})

        def track(opened: Visit | None, poses: int, progress: gr.Progress = gr.Progress()) -> dict[Any, Any]:  # noqa: B008
            if opened is None or not has_poses:
                return {status: gr.skip()}
            progress(0, "Finding the camera's path")
            try:
                path = opened.track(poses, lambda done: progress(done, "Finding the camera's path"))
                progress(1, "Reading the frames of the poses")
                shown = {viewer: opened.scene(path), status: _describe(opened)}
            except (ValueError, OSError) as error:
                return {status: _explain(error, opened.upload)}
            saved = zip(files, opened.save(path), strict=True)
            return shown | {button: gr.update(value=file, interactive=True) for button, file in saved}

        def ask(opened: Visit | None, text: str, progress: gr.Progress = gr.Progress()) -> dict[Any, Any]:  # noqa: B008
            if opened is None:
                return {status: "Drop a video in first. One that was left for an hour is gone."}
            progress(None, "Answering" if opened.transcript else "Encoding the video, once, and answering")
            try:
                return {transcript: opened.ask(text), status: _describe(opened)}
            except (ValueError, OSError) as error:
                return {status: _explain(error, opened.upload)}

        # One queue for all, so the model runs one job at a time, in the order that they were asked for.
        shared: dict[str, Any] = {"concurrency_id": "model", "trigger_mode": "multiple"}
        shared |= {"api_visibility": "private", "show_progress_on": status}
        tracking = track, [visit, count], [status, viewer, *files]
        opening = video.change(open_upload, video, [visit, status, transcript, viewer, *files], **shared)
        opening.then(*tracking, **shared)
        count.change(*tracking, **shared)
        gr.on([question.submit, asking.click], ask, [visit, question], [status, transcript], **shared)
    return page


def _describe(visit: Visit) -> str:
    height, width = visit.source.size_hw
    return f"{visit.upload.name}: {len(visit.source)} frames of {width} x {height}, {visit.source.duration:.1f} s."


def _explain(error: Exception, upload: Path) -> str:
    return str(error).replace(str(upload), upload.name)
