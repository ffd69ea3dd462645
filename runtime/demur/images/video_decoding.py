"""Open a video with PyAV, and decode the frames that are whole."""

import heapq
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demur.errors import DemurError, ImageError
from demur.images.frame_gaps import FrameGaps

_SLACK_SECONDS = 1  # muxers count a sound track's delay and padding in a file's length
_UNKNOWN_LENGTH = 2**30  # what an AVI states that was written to a pipe
_B_FRAME = 3  # FFmpeg's number for the type
_IN_DECODING_ORDER = ("avi", "asf")  # these store no time of showing


def pyav() -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise DemurError("Reading video needs PyAV. Install demur's `video` extra.") from error
    return av


def open_container(name: object, options: dict[str, str], **more: Any) -> Any:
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
    # Others paint over damage unless told to stop. H.264's would also stop at a clean cut.
    stop = "" if decoder.name == "h264" else "+explode"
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


class Decoding:
    """The whole frames of a stream, each with its time. It raises a fault last.

    Frames are built on those before them, so after a fault none is given until the next key frame.
    """

    def __init__(self, stream: Any) -> None:
        self.dropped = 0  # frames that came, but were damaged or built on a damaged or lost one
        self._stream, self._errors = stream, (pyav().FFmpegError, EOFError)  # no import at exit
        self._fault: Exception | None = None
        self._start: float | None = None  # the time of the key frame that it started at, if any

    def __iter__(self) -> _Timed:
        # A B-frame also leans on one that is shown after it, so it waits for that one's flag.
        decoder, spoilt, waiting = self._stream.codec_context, False, []
        for frame, time in self._decoded():
            waiting.append((frame, time))
            if spoilt := frame.is_corrupt or (spoilt and not frame.key_frame):
                self._fault = self._fault or EOFError("the decoder had to patch a frame")
                self.dropped, waiting = self.dropped + len(waiting), []
            elif not (decoder.has_b_frames and frame.pict_type == _B_FRAME):
                yield from waiting
                waiting = []
        yield from waiting
        if self._fault:
            raise self._fault

    def _decoded(self) -> _Timed:
        stream, stamps = self._stream, list[int]()
        reordered = stream.container.format.name in _IN_DECODING_ORDER
        for packet in self._decodable():
            try:
                frames = stream.decode(packet)
            except self._errors as error:
                # The frames that it still holds may include the damaged one.
                self._fault, self._start = self._fault or error, None
                self.dropped += 1 + len(stamps)
                stream.codec_context.flush_buffers()
                stamps.clear()
                continue
            if packet and packet.dts is not None:
                heapq.heappush(stamps, packet.dts)
            for frame in frames:
                in_order = heapq.heappop(stamps) if stamps else None
                stamp = in_order if reordered else frame.pts
                yield frame, None if stamp is None else float(stamp * stream.time_base)
            if packet is None:
                stream.codec_context.flush_buffers()

    def _decodable(self) -> Iterator[Any]:
        """The packets; and None, for the frames that the decoder still holds, at a loss and at the
        end."""
        decoder = self._stream.codec_context
        gaps = FrameGaps(decoder.extradata or b"") if decoder.name == "h264" else None
        try:
            for packet, is_whole in _with_wholeness(_packets(self._stream)):
                if (gaps and gaps.lost_before(memoryview(packet))) or not is_whole:
                    cause = "a frame is missing" if is_whole else "a frame is incomplete"
                    self._fault, self._start = self._fault or EOFError(cause), None
                    yield None
                if is_whole and self._has_its_references(packet):
                    yield packet
                elif self._fault:
                    self.dropped += 1
        except self._errors as error:
            self._fault = error
        yield None

    def _has_its_references(self, packet: Any) -> bool:
        """After a fault, or in a clip that was cut from a longer one, decoding starts at a key
        frame. The frames that are shown just before it lean on what came earlier."""
        if self._start is None:
            if packet.is_keyframe:
                self._start = -math.inf if packet.pts is None else packet.pts
            return bool(packet.is_keyframe)
        if packet.pts is None or packet.pts >= self._start:
            self._start = -math.inf  # past those, a time that steps back is a restart
        return self._start == -math.inf


def _with_wholeness(packets: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
    """In MPEG-TS, the flag can land on the frame before the one that lacks bytes. Where the time
    steps back, it only marks the joint of two recordings."""
    flagged_at = math.inf
    for packet in packets:
        time = packet.dts or 0
        yield packet, not (packet.is_corrupt or time > flagged_at)
        is_early = packet.is_corrupt and packet.stream.container.format.name == "mpegts"
        flagged_at = time if is_early else math.inf


def _packets(stream: Any) -> Iterator[Any]:
    """Most demuxers end quietly where a file does, so what it says of its length is checked."""
    container, count, end = stream.container, 0, 0.0
    listed = sum(entry.size > 0 for entry in stream.index_entries)
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            count += 1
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
