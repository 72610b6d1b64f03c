"""What a real build's libmtmd makes of an image or a sound, given a text model and its projector."""

import subprocess

import numpy as np

from tests.support.runtimes import RuntimeRefusedError, nmse

# By the projector's type. Right files give at most 2e-4, or 3.9e-3 in Q8_0.
PASSING_EMBEDDING_NMSE = {"auto": 3e-4, "f32": 3e-4, "f16": 3e-4, "bf16": 3e-4, "q8_0": 5e-3}


def image_embeddings(runtime, model, projector, image):
    """The rows that the decoder gets for uint8 [height, width, 3]. Deepstack features are further columns."""
    return _ask(runtime, "image", model, projector, image.shape[:2], image.tobytes())


def audio_embeddings(runtime, model, projector, samples):
    """The rows that the decoder gets for one channel at the tower's own sampling rate."""
    return _ask(runtime, "audio", model, projector, (0, 0), np.asarray(samples, np.float32).tobytes())


def logits_after_image(runtime, model, projector, image, tokens):
    """The logits of `tokens` in a prompt that begins with the image between its markers."""
    data = image.tobytes() + np.asarray(tokens, np.int32).tobytes()
    return _ask(runtime, "logits", model, projector, image.shape[:2], data)


def embedding_nmse(rows, reference):
    """The error beside what sets the rows apart. It is infinite for another shape, or rows that are not finite."""
    if rows.shape != reference.shape or not np.isfinite(rows).all():
        return float("inf")
    common = reference.mean(axis=0, dtype=np.float64)
    return nmse(rows - common, reference - common)


def _ask(runtime, question, model, projector, size, data):
    command = [runtime.home / "media_judge", question, model, projector, *map(str, size)]
    done = subprocess.run(command, input=data, capture_output=True)
    if done.returncode:
        raise RuntimeRefusedError(f"{runtime.name}: {done.stderr.decode(errors='replace')[-1500:]}")
    (width,) = np.frombuffer(done.stdout, np.int32, count=1)
    return np.frombuffer(done.stdout, np.float32, offset=4).reshape(-1, width)
