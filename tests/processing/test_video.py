import json
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from cambrian_p import read_video
from cambrian_p.processing.video.opening import open_video
from tiny import FIXTURES

VIDEOS = FIXTURES / "videos"
EXPECTED = json.loads((VIDEOS / "expected.json").read_text())
PLAYABLE = [name for name, facts in EXPECTED.items() if "error" not in facts]


def shown_index(frame):
    """The number painted on a fixture's frame, if the frame is upright and unmirrored."""
    height, width = frame.shape[:2]

    def at(y, x):
        return frame[int(y * height), int(x * width)].astype(int)

    assert [at(1 / 8, 1 / 4).argmax(), at(1 / 8, 3 / 4).argmax(), at(7 / 8, 1 / 2).argmax()] == [0, 1, 2]
    bits = [at(3 / 8, (bit + 0.5) / 10).sum() > at(5 / 8, (bit + 0.5) / 10).sum() for bit in range(10)]
    return int("".join(str(int(bit)) for bit in bits), 2)


def encode(path, frames, codec="libx264", pixel_format="yuv420p", tags=None):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        for key, value in (tags or {}).items():
            setattr(stream.codec_context, key, value)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if tags:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels.transpose(2, 0, 1)), pixel_format)
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", PLAYABLE)
def test_every_way_of_reading_gives_the_exact_frames(name):
    facts = EXPECTED[name]
    times = np.array(facts["timestamps"]) if facts["fps"] is None else np.arange(facts["frames"]) / facts["fps"]
    rng = np.random.default_rng(0)
    scattered = [{"indices": rng.integers(facts["frames"], size=size)} for size in (1, 1, 2, 3, 12)]
    for options in ({}, {"num_frames": 8}, {"indices": [facts["frames"] - 1]}, *scattered):
        video = read_video(VIDEOS / name, **options)
        count = len(options["indices"]) if "indices" in options else min(options.get("num_frames", 999), len(times))
        assert video.frames.shape == (count, facts["height"], facts["width"], 3)
        assert [shown_index(frame) - facts["first_index"] for frame in video.frames] == video.indices.tolist()
        np.testing.assert_allclose(video.timestamps, times[video.indices], atol=0.005)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in PLAYABLE])
def test_broken_files_are_refused_by_name(name):
    with pytest.raises(ValueError, match=f"{name}.*{EXPECTED[name]['error']}"):
        read_video(VIDEOS / name, num_frames=4)


@pytest.mark.parametrize("name", ["h264.mkv", "h264_bframes.avi", "fragmented.mp4", "odd_size_420.webm"])
def test_other_containers_are_noticed_when_truncated(name, tmp_path):
    data = (VIDEOS / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 6 // 10])
    with pytest.raises(ValueError, match="truncated"):
        read_video(tmp_path / name, num_frames=4)


def test_a_short_clip_gives_each_frame_once():
    assert read_video(VIDEOS / "animation.gif", num_frames=100).indices.tolist() == list(range(30))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"indices": [30]}, "frames are 0 to 29"), ({"indices": []}, "one or more"), ({"num_frames": 0}, "1 or more")],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read_video(VIDEOS / "animation.gif", **options)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("colorspace", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
@pytest.mark.parametrize(("codec", "suffix"), [("libx264", "mp4"), ("libvpx-vp9", "webm")])
def test_colours_follow_the_streams_range_and_matrix(tmp_path, full_range, colorspace, red, blue, codec, suffix):
    rgb = np.array([210.0, 40.0, 70.0])
    luma = rgb @ [red, 1 - red - blue, blue]
    yuv = np.array([luma, (rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])
    yuv = yuv + [0, 128, 128] if full_range else yuv * [219, 224, 224] / 255 + [16, 128, 128]
    frames = [np.full((64, 64, 3), yuv.round(), np.uint8)] * 2
    tags = {"colorspace": colorspace, "color_range": 2 if full_range else 1}
    path = encode(tmp_path / f"colour.{suffix}", frames, codec, "yuv444p", tags)
    np.testing.assert_allclose(read_video(path).frames[0, 32, 32], rgb, atol=3)


def test_a_mirroring_display_matrix_is_applied(tmp_path):
    mirrored = [np.ascontiguousarray(frame[:, ::-1]) for frame in read_video(VIDEOS / "h264.mkv", indices=[5]).frames]
    data = encode(tmp_path / "selfie.mp4", mirrored).read_bytes()
    matrix = data.index(b"tkhd") + 44
    (tmp_path / "selfie.mp4").write_bytes(data[:matrix] + b"\xff\xff\0\0" + data[matrix + 4 :])  # its first entry is -1
    assert shown_index(read_video(tmp_path / "selfie.mp4").frames[0]) == 5


def test_memory_does_not_grow_with_the_gap_between_frames():
    open_video(VIDEOS / "h264_bframes_long_gop.mp4")
    tracemalloc.start()
    video = read_video(VIDEOS / "h264_bframes_long_gop.mp4", num_frames=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * video.frames.nbytes


def test_forked_workers_can_read_after_the_parent_has():
    source = open_video(VIDEOS / "hevc_10bit.mp4")
    read_video(source, num_frames=4)
    loader = torch.utils.data.DataLoader(
        [7, 80, 33],
        collate_fn=lambda indices: shown_index(read_video(source, indices=indices).frames[0]),
        **{"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60},
    )
    assert list(loader) == [7, 80, 33]


def test_a_replaced_file_is_indexed_again(tmp_path):
    for name in ("h264_open_gop.mp4", "av1.mp4"):
        (tmp_path / "clip.mp4").write_bytes((VIDEOS / name).read_bytes())
        assert len(open_video(tmp_path / "clip.mp4")) == EXPECTED[name]["frames"]


def test_every_form_of_a_video_gives_the_same_frames(tmp_path):
    frames = read_video(VIDEOS / "animation.gif", indices=range(12)).frames
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"Frame{index}.PNG")
    (tmp_path / "._Frame0.png").write_bytes(b"a macOS side file")
    (tmp_path / "notes.txt").write_text("not a frame")
    channels_first = torch.from_numpy(frames).permute(0, 3, 1, 2)
    for form in (tmp_path, frames, channels_first, frames / 255, [Image.fromarray(frame) for frame in frames]):
        np.testing.assert_array_equal(read_video(form, num_frames=5).frames, frames[[0, 2, 5, 8, 11]])


def test_an_open_decord_reader_is_a_video():
    decord = pytest.importorskip("decord")
    video = read_video(decord.VideoReader(str(VIDEOS / "h264_open_gop.mp4")), num_frames=12)
    assert [shown_index(frame) for frame in video.frames] == video.indices.tolist()
    np.testing.assert_allclose(video.timestamps, video.indices / 30, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "count", "size_hw"),
    [
        ("indoor_walkthrough_hololens.mp4", 373, (360, 540)),
        ("apple_handheld.mp4", 50, (720, 1296)),
        ("iphone_rotated.mov", 14, (1280, 720)),
        ("iphone_portrait_lake.mov", 30, (1280, 720)),
        ("bikes_scene_cuts.mp4", 250, (272, 640)),
        ("bigbuckbunny.mp4", 132, (720, 1280)),
        ("earth_animation.webm", 901, (270, 480)),
    ],
)
def test_seeking_in_real_clips_equals_playing_them(real_data, name, count, size_hw):
    video = read_video(real_data / "videos" / name, num_frames=6)
    assert (video.indices[-1] + 1, video.frames.shape[1:3]) == (count, size_hw)
    source = open_video(real_data / "videos" / name)
    played = source.read(range(count), lambda index, frame: frame if index in video.indices else None)
    np.testing.assert_array_equal(video.frames, [frame for frame in played if frame is not None])
