"""Reads sounds as mel spectrograms."""

import numpy as np
import soundfile
from PIL import Image
from scipy import signal

from dsray.ml import Array
from dsray.ml.task import SOUND_RATE, SOUND_SECONDS

SAMPLE_RATE = min(SOUND_RATE, 32000)
CLIP_SECONDS = round(min(max(SOUND_SECONDS, 0.25), 30), 2)  # read from the start of each sound
BANDS = 64


def spectrogram(path: str) -> Array:
    """Return the power in decibels, by band and time. A file that can't be decoded is silent."""
    try:
        with soundfile.SoundFile(path) as file:
            wave, rate = file.read(int(CLIP_SECONDS * file.samplerate), "float32", always_2d=True), file.samplerate
    except soundfile.SoundFileError:
        wave, rate = np.zeros((0, 1), np.float32), SAMPLE_RATE
    wave, window = np.nan_to_num(wave.mean(axis=1)), max(256, round(SAMPLE_RATE * 0.032))
    if rate != SAMPLE_RATE and len(wave):
        wave = signal.resample_poly(wave, SAMPLE_RATE, rate)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, window // 2), window // 2 * 2)[:: window // 4]
    power = np.abs(np.fft.rfft(frames * np.hanning(frames.shape[1]))) ** 2
    # Triangular bands, evenly spaced on the mel scale
    mels = np.log1p(np.linspace(0, SAMPLE_RATE / 2, power.shape[1]) / 700)
    bands = (1 - np.abs(mels / mels[-1] * (BANDS + 1) - np.arange(1, BANDS + 1)[:, None])).clip(0)
    return 10 * np.log10(bands @ power.T + 1e-8)


def read_spectrogram(path: str, size: int) -> Array:
    """Return the spectrogram as a square grey image. A short sound is followed by silence."""
    decibels = spectrogram(path)
    levels = ((decibels - max(decibels.max(), -10)) / 70 + 1).clip(0) * 255
    frames = int(CLIP_SECONDS * SAMPLE_RATE / max(64, round(SAMPLE_RATE * 0.032) // 4)) + 1
    levels = np.pad(levels, ((0, 0), (0, max(0, frames - levels.shape[1]))))
    return np.asarray(Image.fromarray(levels.astype(np.uint8)).resize((size, size)).convert("RGB"))
