"""Generated videos, and DeepLabCut and SLEAP projects of drawn animals."""

from fractions import Fraction

import av
import numpy as np
import sleap_io
import yaml
from PIL import Image

from tests.pose_data import NAMES, draw_scene

HEIGHT, WIDTH = 48, 64


def numbered_frame(number):
    """Its top-left block is white, and eight blocks along its bottom spell its number."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:8, :8] = 255
    pixels[-8:] = np.repeat(np.unpackbits(np.uint8(number)) * 255, 8)[:, None]
    return pixels


def number_of(pixels):
    return int(np.packbits(pixels[-4, 4::8, 0] > 127)[0])


def write_clip(path, frames, *, codec="libx264", times=None, rotation=0, mirror=False, **options):
    """H.264 gets B-frames and short groups. `times` are in hundredths of a second."""
    index_first = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=index_first | options) as container:
        settings = {
            "x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0:open-gop=1",
            "crf": "8",
        }
        stream = container.add_stream(codec, 25, settings if codec == "libx264" else {})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 100)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if times is not None:
                frame.pts, frame.time_base = int(times[number]), Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def cut_in_frames(path, share):
    """Cuts the file after that share of its packets, and in the middle of one."""
    with av.open(str(path)) as container:
        packets = [(x.pos, x.size) for x in container.demux(video=0) if x.size]
    start, size = packets[int(share * len(packets))]
    path.write_bytes(path.read_bytes()[: start + size // 2])
    return path


def scenes(count, animals):
    """Frames, and their keypoints (count, animals, 3, 2) in our coordinates."""
    rng = np.random.default_rng(0)
    drawn = [draw_scene(rng, animals) for _ in range(count)]
    return [scene[0] for scene in drawn], np.array([scene[2] for scene in drawn])


def write_deeplabcut(folder, count=4, animals=1):
    """Returns the CSV file. Several animals get the newer layout, with the path in three cells."""
    (video := folder / "labeled-data" / "day 1").mkdir(parents=True)
    frames, keypoints = scenes(count, animals)
    columns = [("Ada", f"m{n}", x, axis) for n in range(animals) for x in NAMES for axis in "xy"]
    titles = ["scorer", "individuals", "bodyparts", "coords"]
    rows = [
        [title, *[""] * 2 * (animals > 1), *x] for title, *x in zip(titles, *columns, strict=True)
    ]
    if animals == 1:
        del rows[1]
    for number, (pixels, points) in enumerate(zip(frames, keypoints, strict=True)):
        Image.fromarray(pixels).save(video / f"img{number:03}.png")
        path = ["labeled-data", video.name, f"img{number:03}.png"]
        rows.append(
            [*(path if animals > 1 else ["\\".join(path)]), *(points - 0.5).round(2).ravel()]
        )
    config = {"scorer": "Ada", "bodyparts": NAMES, "skeleton": [NAMES[:2], NAMES[::2]]}
    if animals > 1:
        config |= {"multianimalproject": True, "bodyparts": "MULTI!", "multianimalbodyparts": NAMES}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    table = video / "CollectedData_Ada.csv"
    table.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return table


def sleap_labels(video, poses, kind=sleap_io.Instance):
    """`poses` are (frames, animals, 3, 2) in our coordinates. An animal of NaN is left out."""
    skeleton = sleap_io.Skeleton([*NAMES], edges=[NAMES[:2]], symmetries=[NAMES[1:]])
    if not isinstance(video, sleap_io.Video):
        video = sleap_io.Video(str(video), open_backend=False)
    frames = [
        sleap_io.LabeledFrame(
            video, number, [kind.from_numpy(x - 0.5, skeleton) for x in own if np.isfinite(x).any()]
        )
        for number, own in enumerate(poses)
    ]
    return sleap_io.Labels(frames, videos=[video], skeletons=[skeleton])


def write_sleap(folder, count=4, animals=2, stated="clip.mp4"):
    frames, keypoints = scenes(count, animals)
    write_clip(folder / "clip.mp4", frames)
    sleap_labels(stated, keypoints).save(str(folder / "labels.slp"), verbose=False)
    return folder / "labels.slp"
