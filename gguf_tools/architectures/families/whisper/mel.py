"""How Whisper turns sound into a log-mel spectrogram. transcribe.cpp reads this from the file."""

from dataclasses import dataclass

import numpy as np

from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Array, Folder
from gguf_tools.weights import Weight, computed

SAMPLE_RATE = 16_000
HIGHEST_HERTZ = 8000.0


@dataclass(frozen=True)
class Frontend:
    mels: int
    window: int  # in samples
    hop: int
    seconds: int  # that the encoder hears at once

    @classmethod
    def read(cls, folder: Folder, mels: int, frames: int) -> "Frontend":
        """The encoder takes `frames` columns of `mels` values."""
        settings = folder.read_settings("processor_config.json").section("feature_extractor")
        settings = settings or folder.read_settings("preprocessor_config.json")
        for key, value in {"sampling_rate": SAMPLE_RATE, "feature_size": mels, "dither": 0}.items():
            if settings.number(key, float(value), positive=False) != value:
                raise settings.invalid(key, f"{value} for this model in transcribe.cpp")
        window, hop = settings.integer("n_fft", 400, least=2, most=4096), settings.integer("hop_length", 160, most=4096)
        frontend = cls(
            mels, window, hop, settings.integer("chunk_length", max(frames * hop // SAMPLE_RATE, 1), most=3600)
        )
        if frontend.frames != frames:
            raise settings.invalid("chunk_length", f"the seconds of {frames:,} frames, twice max_source_positions")
        return frontend

    @property
    def frames(self) -> int:
        return self.seconds * SAMPLE_RATE // self.hop

    @property
    def slots(self) -> dict[str, Weight]:
        return {
            "frontend.mel_filterbank": computed(
                "mel filters", (self.mels, self.window // 2 + 1), lambda _: self._filters()
            ),
            "frontend.window": computed("Hann window", (self.window,), lambda _: np.hanning(self.window + 1)[:-1]),
        }

    @property
    def metadata(self) -> Metadata:
        keys: Metadata = {
            "type": "mel",
            "window": "hann_periodic",
            "normalize": "whisper_logmel",
            "pad_mode": "reflect",
            "mel_norm": "slaney",
            "center": True,
            "num_mels": self.mels,
            "sample_rate": SAMPLE_RATE,
            "n_fft": self.window,
            "win_length": self.window,
            "hop_length": self.hop,
            "chunk_length": self.seconds,
            "n_samples": self.seconds * SAMPLE_RATE,
            "nb_max_frames": self.frames,
            "dither": 0.0,
            "pre_emphasis": 0.0,
            "f_min": 0.0,
            "f_max": HIGHEST_HERTZ,
        }
        return {f"stt.frontend.{key}": value for key, value in keys.items()}

    def _filters(self) -> Array:
        """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (mel 15) and logarithmic above."""
        step = np.log(6.4) / 27
        mel = np.linspace(0, 15 + np.log(HIGHEST_HERTZ / 1000) / step, self.mels + 2)
        corners = np.where(mel < 15, mel * 200 / 3, 1000 * np.exp((mel - 15) * step))[:, None]
        low, peak, high = corners[:-2], corners[1:-1], corners[2:]
        hertz = np.fft.rfftfreq(self.window, 1 / SAMPLE_RATE)
        triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
        return np.asarray(triangles * 2 / (high - low))
