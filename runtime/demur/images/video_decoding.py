"""Open a video with PyAV, and decode the frames that are whole."""

import heapq
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demur.errors import DemurError, ImageError

_SLACK_SECONDS = 1  # muxers count a sound track's delay and padding in a file's length
_UNKNOWN_LENGTH = 2**30  # what an AVI states that was written to a pipe
_IN_DECODING_ORDER = ("avi", "asf")  # these store no time of showing
_FLAG_DAMAGE = ("h264", "hevc")


def pyav() -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise DemurError("Reading video needs PyAV. Install demur's `video` extra.") from error
    return av


def open_container(name: str, options: dict[str, str], **more: Any) -> Any:
    av = pyav()
    # Before 19, a title that is not UTF-8 stops PyAV unless it is told otherwise.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(name, options=options, **lenient, **more)


def open_file(path: Path) -> Any:
    if not path.exists():
        raise ImageError(f"{path} does not exist. Check the path.")
    try:
        # A playlist under a video's name must not reach the network.
        return open_container(str(path.absolute()), {"protocol_whitelist": "file"})
    except pyav().FFmpegError as error:
        raise ImageError(
            f"Cannot open the video ({error.strerror}). If its recording or copying was cut "
            "short, its index may be missing. Copy it again."
        ) from error


def video_stream(container: Any) -> Any:
    if not container.streams.video:
        raise ImageError("The file holds no video. Check the path.")
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise ImageError("PyAV has no decoder for this video. Save it as H.264.")
    decoder = stream.codec_context
    decoder.thread_count = 1  # with more, H.264's decoder flags no damage
    # Others paint over damage unless told to stop. These would also stop at a clean cut.
    stop = "" if decoder.name in _FLAG_DAMAGE else "+explode"
    decoder.options = {"err_detect": f"crccheck+buffer{stop}"}
    return stream


def rate_of(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


_Timed = Iterator[tuple[Any, float | None]]


def from_zero(frames: _Timed, rate: float) -> Iterator[tuple[Any, float]]:
    """Where a time is missing, or starts again as in joined recordings, it goes on at the rate."""
    last, shift = -1 / rate, math.inf
    for frame, stamp in frames:
        if stamp is None or not last < stamp + shift < math.inf:
            last += 1 / rate
            shift = shift if stamp is None else last - stamp
        else:
            last = stamp + shift
        yield frame, round(last, 6)


def decoded(stream: Any) -> _Timed:
    """It goes on past a fault, and raises it last. Frames are built on those before them, so after
    a fault none is given until the next key frame."""
    faults: list[Exception] = []
    spoilt, stamps = False, list[int]()
    reordered = stream.container.format.name in _IN_DECODING_ORDER
    for packet in _decodable(stream, faults):
        try:
            frames = stream.decode(packet)
        except pyav().FFmpegError as error:
            faults[:], spoilt = faults or [error], True
            continue
        if reordered and packet and packet.dts is not None:
            heapq.heappush(stamps, packet.dts)
        for frame in frames:
            stamp = heapq.heappop(stamps) if stamps else None if reordered else frame.pts
            spoilt = frame.is_corrupt or (spoilt and not frame.key_frame)
            if not spoilt:
                yield frame, None if stamp is None else float(stamp * stream.time_base)
            elif not faults:
                faults.append(EOFError("the decoder had to patch a frame"))
    if faults:
        raise faults[-1]


def _decodable(stream: Any, faults: list[Exception]) -> Iterator[Any]:
    """The packets, then None for the frames that the decoder still holds. A clip that was cut from
    a longer one may start with frames that lean on what was cut off, which is no damage."""
    start, known = None, (pyav().FFmpegError, EOFError)  # nothing can be imported at exit
    try:
        for packet in _packets(stream):
            if start is None and packet.is_keyframe:
                start = -math.inf if packet.pts is None else packet.pts
            elif start is not None and (packet.pts is None or packet.pts >= start):
                start = -math.inf  # past those, a time that steps back is a restart
            if start is not None and (packet.pts is None or packet.pts >= start):
                yield packet
    except known as error:
        faults.append(error)
    yield None


def _packets(stream: Any) -> Iterator[Any]:
    """Most demuxers end quietly where a file does, so what it says of its length is checked."""
    container, count, end, broken = stream.container, 0, 0.0, False
    listed = sum(entry.size > 0 for entry in stream.index_entries)
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            count, broken = count + 1, broken or packet.is_corrupt
            if not packet.is_corrupt:
                yield packet
    if count < listed:
        raise EOFError(f"it holds {count:,} of the {listed:,} frames in its index")
    if container.format.name == "avi":  # FFmpeg shortens the duration of one that lacks bytes
        if (stream.duration or 0) < stream.frames < _UNKNOWN_LENGTH:
            raise EOFError("it is shorter than its header says")
    elif not any(name in container.format.name for name in ("mp4", "mpeg")):  # listed, or guessed
        stated = (container.duration or 0) / 1e6
        if 0 < end < stated - _SLACK_SECONDS:
            raise EOFError(f"it ends at {end:.1f} of {stated:.1f} seconds")
    if broken:
        raise EOFError("a frame is incomplete")
