import av
import numpy as np
import pytest

from keras_landmarks import InputError
from keras_landmarks.io import Video
from keras_landmarks.io.video.write import write_video
from tests.footage import cut_in_frames, number_of, numbered_frame, write_clip

COUNT = 150
FRAMES = [numbered_frame(number) for number in range(COUNT)]
UNEVEN = np.cumsum(np.random.default_rng(0).choice([1, 2, 4, 30], COUNT))
CLIPS = {
    "b_frames.mp4": {},
    "variable_rate.mp4": {"times": UNEVEN},
    "late_start.mkv": {"times": UNEVEN + 500},
    "b_frames.avi": {},
    "stills.avi": {"codec": "mjpeg"},
    "stream.ts": {},
    "raw.h264": {},
}


@pytest.mark.parametrize("name", CLIPS)
def test_frame_n_is_the_nth_shown_however_it_is_reached(tmp_path, name):
    video = Video(write_clip(tmp_path / name, FRAMES, **CLIPS[name]))
    assert (len(video), video.size) == (COUNT, (48, 64))
    assert list(map(number_of, video.frames())) == list(range(COUNT))
    for start in (1, 11, 12, 23, 147, COUNT):
        assert list(map(number_of, video.frames(start))) == list(range(start, COUNT))
    order = [5, 6, 140, 0, 149, 22, 22, 95]
    assert [number_of(video.read(number)) for number in order] == order
    with pytest.raises(InputError, match="ends before frame 150"):
        video.read(COUNT)


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    video = Video(write_clip(tmp_path / "trimmed.mp4", FRAMES, times=4 * np.arange(-5, COUNT)))
    assert list(map(number_of, video.frames())) == list(range(5, COUNT))
    assert (len(video), number_of(video.read(100))) == (COUNT - 5, 105)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_rotation_tag_is_obeyed(tmp_path, degrees, mirror):
    """The tag counts anticlockwise, and mirrors after turning."""
    video = Video(write_clip(tmp_path / "a.mp4", FRAMES[3:5], rotation=degrees, mirror=mirror))
    shown = np.rot90(FRAMES[3], degrees // 90)[:, :: -1 if mirror else 1]
    assert video.size == shown.shape[:2]
    np.testing.assert_array_equal(video.read(0) > 127, shown > 127)


@pytest.mark.parametrize("share", [0.5, 0.507, 0.514, 0.52])
@pytest.mark.parametrize("name", ["b_frames.mp4", "late_start.mkv", "b_frames.avi", "stills.avi"])
def test_a_cut_video_gives_its_frames_before_the_cut_and_names_the_next(tmp_path, name, share):
    path, numbers = cut_in_frames(write_clip(tmp_path / name, FRAMES, **CLIPS[name]), share), []
    with pytest.raises(InputError, match="cut short") as raised:
        for frame in Video(path).frames():
            numbers.append(number_of(frame))
    assert numbers == list(range(len(numbers))) and len(numbers) >= share * COUNT - 6
    assert f"at frame {len(numbers)}." in str(raised.value)


def test_a_lost_frame_does_not_shift_the_later_ones(tmp_path):
    path = write_clip(tmp_path / "a.mp4", FRAMES)
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[40]
    content, numbers = bytearray(path.read_bytes()), []
    content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged at frame"):
        for frame in Video(path).frames():
            numbers.append(number_of(frame))
    assert numbers == list(range(len(numbers))) and len(numbers) > 30


def test_what_is_no_video_gets_one_message_and_a_playlist_is_not_followed(tmp_path):
    whole = write_clip(tmp_path / "whole.mp4", FRAMES, movflags="-faststart")
    contents = [b"", whole.read_bytes()[:2000], b"ffconcat version 1.0\nfile whole.mp4\n"]
    for content in contents:
        (tmp_path / "a.mp4").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.mp4 is not a video, or is cut short"):
            Video(tmp_path / "a.mp4")


def test_a_written_video_keeps_its_frames_and_rate_at_an_odd_size(tmp_path):
    write_video(tmp_path / "a.mp4", (frame[1:, :63] for frame in FRAMES[:9]), 12.5)
    video = Video(tmp_path / "a.mp4")
    assert (list(map(number_of, video.frames())), video.rate) == (list(range(9)), 12.5)
