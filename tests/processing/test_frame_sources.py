"""Videos and folders as people have them give the frames that a player would show."""

import io
import logging
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from test_video import VIDEOS, shown_index

from cambrian_p import read_video
from cambrian_p.processing.video.frame_folders import natural_order
from cambrian_p.processing.video.hdr import HLG, PQ

NUMBERED = read_video(VIDEOS / "h264_bframes_long_gop.mp4", indices=range(100)).frames


def muxed(frames, format, codec, first_pts=0, **options):
    data = io.BytesIO()
    with av.open(data, "w", format=format) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = first_pts + number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return data.getvalue()


def assert_counts_up(path, count):
    for num_frames in (5, 17, None):
        video = read_video(path, num_frames)
        assert [shown_index(frame) for frame in video.frames] == video.indices.tolist()
    np.testing.assert_allclose(video.timestamps, np.arange(count) / 25, atol=1e-3)


@pytest.mark.parametrize("b_frames", ["0", "2"])
@pytest.mark.parametrize(("format", "codec"), [("mpeg", "mpeg1video"), ("vob", "mpeg2video"), ("mpeg", "libx264")])
def test_a_program_stream_gives_exact_frames(tmp_path, format, codec, b_frames):
    (tmp_path / "a.mpg").write_bytes(muxed(NUMBERED, format, codec, bf=b_frames, g="12"))
    assert_counts_up(tmp_path / "a.mpg", 100)


@pytest.mark.parametrize(("format", "codec"), [("mpegts", "libx264"), ("mpegts", "mpeg2video"), ("vob", "mpeg2video")])
def test_joined_recordings_whose_clock_goes_back_are_one_video(tmp_path, format, codec):
    parts = [muxed(NUMBERED[:40], format, codec, 500, bf="2"), muxed(NUMBERED[40:], format, codec, bf="2")]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert_counts_up(tmp_path / "joined.ts", 100)


@pytest.mark.parametrize("second_start", [0, 10])
def test_a_change_from_landscape_to_portrait_keeps_its_shape(tmp_path, second_start):
    wide, tall = np.full((10, 64, 128, 3), 200, np.uint8), np.full((10, 128, 64, 3), 200, np.uint8)
    parts = [muxed(wide, "mpegts", "libx264", bf="0"), muxed(tall, "mpegts", "libx264", second_start, bf="0")]
    (tmp_path / "turned.ts").write_bytes(b"".join(parts))
    frames = read_video(tmp_path / "turned.ts").frames
    assert (frames[:10] > 150).all()
    assert [np.flatnonzero(frame[32, :, 0] > 100).tolist() for frame in frames[10:]] == [list(range(48, 80))] * 10


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("rgb", [(170, 60, 40), (40, 150, 90), (128, 128, 128), (20, 20, 20)])
def test_hdr_gives_back_the_colour_that_was_filmed(tmp_path, transfer, rgb):
    """The colour is made into HDR by BT.2087 and BT.2100, with white at 203 nits."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits, weights = 203 * to_bt2020 @ (np.array(rgb) / 255) ** 2.4, np.array([0.2627, 0.6780, 0.0593])
    if transfer == PQ:
        power = (nits / 10000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ weights / 1000) ** (-1 / 6)
        logarithmic = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    luma = signal @ weights
    yuv = np.array([luma, (signal[2] - luma) / 1.8814, (signal[0] - luma) / 1.4746]) * [219, 224, 224] + [16, 128, 128]
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": transfer}
    with av.open(str(path := tmp_path / "hdr.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=64, height=64, options={"qp": "0"})
        for key, value in (tags | {"pix_fmt": "yuv420p10le"}).items():
            setattr(stream.codec_context, key, value)
        frame = av.VideoFrame(64, 64, "yuv420p10le")
        for plane, value in zip(frame.planes, (4 * yuv).round(), strict=True):
            plane.update(np.full(plane.buffer_size // 2, value, "<u2").tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    # The signal is decoded to 8 bits, and a step of those is 5% of the light. Each channel draws on all three.
    shown, filmed = (np.divide(colour, 255) ** 2.4 for colour in (read_video(path).frames[0, 32, 32], rgb))
    np.testing.assert_allclose(shown, filmed, atol=0.1 * filmed.max())


def folder_of(folder, names):
    for name, frame in zip(names, NUMBERED, strict=False):
        Image.fromarray(frame).save(folder / name)
    return folder


def shown(video):
    return [shown_index(frame) for frame in read_video(video).frames]


@pytest.mark.parametrize("other", ["{}.depth.png", "{}_mask.png", "depth_{}.png", "normals{}.jpg"])
def test_depth_maps_and_masks_are_not_frames(tmp_path, caplog, other):
    folder_of(
        tmp_path, [f"{number}.png" for number in range(3)] + [other.format(n) for n in range(3)] + ["preview.jpg"]
    )
    with caplog.at_level(logging.WARNING):
        assert shown(tmp_path) == [0, 1, 2]
    assert "4 pictures" in caplog.text


def test_a_word_that_every_name_has_leaves_nothing_out(tmp_path):
    assert shown(folder_of(tmp_path, ["flow_1.png", "flow_2.png", "flow_1_mask.png"])) == [0, 1]


@pytest.mark.parametrize("names", [["1.jpg", "2.jpg", "1.png", "2.png"], ["l1.png", "l2.png", "r1.png", "r2.png"]])
def test_two_series_in_one_folder_are_refused(tmp_path, names):
    with pytest.raises(ValueError, match="more than one series"):
        read_video(folder_of(tmp_path, names))


@pytest.mark.parametrize(
    "names",
    [
        ["frame_0.0.png", "frame_0.25.png", "frame_0.5.png", "frame_1.png", "frame_10.125.png"],
        ["take1.1.png", "take1.2.png", "take1.10.png", "take1.11.png", "take2.1.png"],
        ["shot1.0009.png", "shot1.0010.png", "Shot2.0001.png"],
    ],
)
def test_names_are_sorted_as_they_were_meant(names):
    assert natural_order(names[::-1]) == list(range(len(names)))[::-1]


def test_a_heic_is_a_frame_and_is_upright(tmp_path):
    for number in (0, 2):
        Image.fromarray(read_video(VIDEOS / "h264.mkv", indices=[number]).frames[0]).save(
            tmp_path / f"IMG_{number}.jpg"
        )
    (tmp_path / "IMG_1.HEIC").write_bytes((VIDEOS / "frame_1_on_its_side.heic").read_bytes())
    assert shown(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "dtype", "white", "channels"),
    [
        *(("png", np.uint16, 65535, 1), ("png", np.uint16, 4095, 1), ("png", np.uint16, 65535, 3)),
        *(("png", np.uint16, 1023, 3), ("pgm", np.uint16, 65535, 1), ("tiff", np.uint16, 4095, 3)),
        *(("tiff", np.float32, 1, 1), ("tiff", np.float32, 255, 1), ("tiff", np.int32, 65535, 1)),
    ],
)
def test_deep_images_keep_their_brightness(tmp_path, suffix, dtype, white, channels):
    ramp = np.linspace(0, 1, 16 * 16 * channels).reshape(16, 16, channels)
    for number, share in enumerate((1, 0.1)):
        cv2.imwrite(str(tmp_path / f"{number}.{suffix}"), (ramp[..., ::-1] * share * white).astype(dtype))
    expected = np.broadcast_to([255 * ramp, 25.5 * ramp], (2, 16, 16, 3))
    np.testing.assert_allclose(read_video(tmp_path).frames, expected, atol=1)


@pytest.mark.parametrize("suffix", ["webp", "png", "tiff"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *others = map(Image.fromarray, NUMBERED[:6])
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=50)
    assert shown(path) == list(range(6))
    assert shown_index(read_video(path, indices=[4]).frames[0]) == 4
    np.testing.assert_allclose(read_video(path).timestamps, np.arange(6) * (1 if suffix == "tiff" else 0.05))
    with pytest.raises(ValueError, match="several frames"):
        read_video([path, path])


def test_a_start_and_an_end_keep_the_frames_numbers(tmp_path):
    folder = folder_of(tmp_path, [f"{number}.png" for number in range(60)])
    for video, rate in ((VIDEOS / "h264_bframes_long_gop.mp4", None), (folder, 30)):
        part = read_video(video, 4, start=1, end=1.5, frame_rate=rate)
        assert [shown_index(frame) for frame in part.frames] == part.indices.tolist() == [30, 35, 40, 45]
        np.testing.assert_allclose(part.timestamps, part.indices / 30)


@pytest.mark.parametrize(
    ("video", "options", "message"),
    [
        (NUMBERED, {"start": 1}, "frame_rate"),
        (NUMBERED, {"frame_rate": 0}, "above 0"),
        (VIDEOS / "h264.mkv", {"frame_rate": 5}, "times of its own"),
        (VIDEOS / "h264.mkv", {"start": 900}, "no frames between"),
        (VIDEOS / "h264.mkv", {"start": 2, "end": 1}, "no frames between"),
    ],
    ids=range(5),
)
def test_times_that_cannot_be_met_are_refused(video, options, message):
    with pytest.raises(ValueError, match=message):
        read_video(video, **options)
