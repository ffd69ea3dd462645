"""Helpers that need only the device install."""

from pathlib import Path

import av
import numpy as np
import onnxruntime
from PIL import Image


def save_good_images(guard_path, images, rejected, path):
    """100 images, labelled as the guard labels them, of which it rejects just so many."""
    found = run_plainly(guard_path, images)
    order = np.argsort(found["score"])
    # In the order of their scores, they would look like video.
    rows = np.sort(np.r_[order[: 100 - rejected], order[::-1][:rejected]])
    assert found["reject"][rows].sum() == rejected
    np.savez(path, images=images[rows], labels=found["label"][rows])
    return path


def run_plainly(model, images):
    """Every output of a graph, from ONNX Runtime with none of demur's code."""
    content = str(model) if isinstance(model, str | Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    inputs = images if isinstance(images, dict) else {"image": images}
    inputs = {value.name: inputs[value.name] for value in session.get_inputs()}
    return dict(zip(names, session.run(None, inputs), strict=True))


def scores(guard, images):
    return np.array([verdict.score for verdict in guard.predict_batch(images)])


def write_folders(folder, images, names, file_names=None):
    for row, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / str(name)).mkdir(parents=True, exist_ok=True)
        file = file_names[row] if file_names else f"{row}.png"
        Image.fromarray(image.squeeze()).save(folder / str(name) / file)
    return folder


def write_video(
    path, frames, codec="ffv1", pixels="bgr0", options=None, prepare=lambda stream: None
):
    """Lossless by default, at 25 frames a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = frames[0].shape[:2]
    with av.open(path, "w", options=options) as video:
        stream = video.add_stream(codec, 25, width=width, height=height, pix_fmt=pixels)
        prepare(stream)
        for frame in frames:
            rgb = np.ascontiguousarray(np.broadcast_to(frame, (height, width, 3)))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        video.mux(stream.encode())
    return path


def filmed(images, frames, seed=0):
    """Each image as a track of so many frames, which differ by sensor noise."""
    noise = np.random.default_rng(seed).integers(-6, 7, (len(images) * frames, *images.shape[1:]))
    return (images.repeat(frames, 0) + noise).clip(0, 255).astype(np.uint8)


def muddy(images):
    dirty = images.copy()
    dirty[:, 10:19, 8:17] = 70
    return dirty


def tilted(images):
    """As a camera that is mounted askew sees them."""
    turned = [
        Image.fromarray(image[..., 0]).rotate(28, Image.Resampling.BILINEAR) for image in images
    ]
    return np.stack(turned)[..., None]


def write_kept(folder, images, labels, why="random"):
    """As a keeper leaves them, once labelled."""
    folder.mkdir(exist_ok=True)
    table = folder / "kept-verdicts.csv"
    rows = table.read_text().splitlines() if table.exists() else ["path,label,group"]
    for image, label in zip(images, labels, strict=True):
        name = f"kept-{len(rows):07}-{why}.png"
        Image.fromarray(image.squeeze()).save(folder / name)
        rows.append(f"{name},{label},{len(rows)}")
    table.write_text("\n".join(rows))
    return folder
