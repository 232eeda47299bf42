"""Competitions with a sound or another signal for each row."""

import numpy as np
import pandas as pd
from stand_in import StandIn, miniature


@miniature("tensorflow-speech-recognition-challenge")
def commands(m: StandIn) -> None:
    words = m.labels(["yes", "no", "up", "down", "bed", "marvin"])
    clips = [f"clip_{count:08d}.wav" for count in m.counters()]
    spoken = [f"{word}/{speaker}_nohash_0.wav" for word, speaker in zip(words, m.ids(digits=8), strict=True)]
    m.files("{part}/audio/{}", np.where(m.is_test, clips, spoken))
    m.answers(m.test_rows(fname=clips, label=words), {"label": "silence"})


@miniature("the-icml-2013-whale-challenge-right-whale-redux")
def whale_calls(m: StandIn) -> None:
    calls = m.labels([0, 1])
    ends = [
        f"Test{count}" if is_test else f"TRAIN{count}_{call}"
        for count, call, is_test in zip(m.counters(), calls, m.is_test, strict=True)
    ]
    days = np.where(m.is_test, 20090330, 20090328) + np.arange(m.rows) % 2
    clips = [f"{day}_000000_{k}s4ms_{end}.aif" for k, (day, end) in enumerate(zip(days, ends, strict=True))]
    m.files("{part}2/{}", clips)
    for folder in ("train2", "test2"):
        m.pack(folder, f"{folder}.zip", with_folder=True)
    m.answers(m.test_rows(clip=clips, probability=calls), {"probability": 0}, "sampleSubmission.csv")


@miniature("freesound-audio-tagging-2019", kinds=80)
def sound_tags(m: StandIn) -> None:
    classes = m.constant("vocabulary", "CLASS_NAMES")
    rows = pd.DataFrame({"fname": m.ids(".wav"), "labels": m.lists(classes, ",")})
    parts = np.where(m.is_test, "test", np.where(np.arange(m.rows) % 6, "train_curated", "train_noisy"))
    m.files("{}/{}", parts, rows.fname)
    for part in np.unique(parts):
        m.pack(part, f"{part}.zip")
    for part in ("train_curated", "train_noisy"):
        m.save(f"{part}.csv", rows[parts == part])
    marks = rows.labels.str.get_dummies(",")
    m.answers(m.test_rows(fname=rows.fname, **marks[classes]), dict.fromkeys(classes, 0))


@miniature("mlsp-2013-birds", kinds=19)
def birds(m: StandIn) -> None:
    names, ids = [f"PC1_20090606_{count:06d}_0010" for count in range(m.rows)], np.arange(m.rows)
    m.save("essential_data/CVfolds_2.txt", pd.DataFrame({"rec_id": ids, "fold": m.is_test.astype(int)}))
    m.save("essential_data/rec_id2filename.txt", pd.DataFrame({"rec_id": ids, "filename": names}))
    labels = pd.DataFrame({"rec_id": ids, "[labels]": np.where(m.is_test, "?", m.kind)})
    m.save("essential_data/rec_labels_test_hidden.txt", labels)
    m.save("essential_data/species_list.txt", pd.DataFrame({"class_id": range(19), "code": "BRCR"}))
    m.files("essential_data/src_wavs/{}.wav", names)
    m.files("supplemental_data/spectrograms/{}.bmp", names)
    m.files("supplemental_data/filtered_spectrograms/{}.bmp", names)
    pairs = [(row * 100 + bird, int(m.kind[row] == bird)) for row in ids[m.is_test] for bird in range(19)]
    m.answers(pd.DataFrame(pairs, columns=["Id", "Probability"]), {"Probability": 0})


@miniature("predict-volcanic-eruptions-ingv-oe")
def eruptions(m: StandIn) -> None:
    rows = pd.DataFrame({"segment_id": m.codes(), "time_to_eruption": m.numbers(1e6, 8e6).astype(int)})
    m.tables(rows, "segment_id", {"time_to_eruption": 0}, test=None)
    m.files("{part}/{}.csv", rows.segment_id)


@miniature("seti-breakthrough-listen")
def radio_signals(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(), "target": (m.kind > 2).astype(int)})
    m.tables(rows, "id", {"target": 0.5}, "train_labels.csv", None)
    m.files("{part}/{0[1]}/{0}.npy", rows.id)
    m.split(old := rows.assign(id=m.ids()), "old_leaky_data/train_labels_old.csv", "old_leaky_data/test_labels_old.csv")
    m.files("old_leaky_data/{part}_old/{}.npy", old.id)


@miniature("hms-harmful-brain-activity-classification")
def brain_waves(m: StandIn) -> None:
    m.kind = m.kind[::3].repeat(3)  # three labelled parts of each recording
    names = m.constant("constants", "TARGET_COLS")
    votes = {name: (m.kind == k) * m.noise(range(3, 15)) + m.noise([0, 0, 1]) for k, name in enumerate(names)}
    ids = {name: m.codes()[::3].repeat(3) for name in ("eeg_id", "spectrogram_id")}
    later = {"eeg_label_offset_seconds": np.arange(m.rows) % 3 * 6.0, "expert_consensus": m.labels(names)}
    rows = pd.DataFrame({**ids, "patient_id": 100 + m.groups(6), **later, **votes})
    m.split(rows, "train.csv", "test.csv", [*later, *names])
    shares = rows[names].div(rows[names].sum(axis=1), axis=0)
    m.answers(m.test_rows(eeg_id=rows.eeg_id, **shares), dict.fromkeys(names, 1 / 6), for_grader=rows[m.is_test])
    m.files("{part}_eegs/{}.parquet", rows.eeg_id)
    m.files("{part}_spectrograms/{}.parquet", rows.spectrogram_id)


@miniature("statoil-iceberg-classifier-challenge")
def icebergs(m: StandIn) -> None:
    bands = {f"band_{k + 1}": [m.image(row, 12)[..., k].ravel() / -7 for row in range(m.rows)] for k in range(2)}
    angles = [angle if row % 12 else "na" for row, angle in enumerate(m.random.uniform(30, 45, m.rows).round(4))]
    rows = pd.DataFrame({"id": m.ids(digits=8), **bands, "inc_angle": angles, "is_iceberg": m.labels([0, 1])})
    m.tables(rows, "id", {"is_iceberg": 0.5}, "train.json.7z", "test.json.7z", sample="sample_submission.csv.7z")


@miniature("icecube-neutrinos-in-deep-ice")
def neutrinos(m: StandIn) -> None:
    rows = pd.DataFrame({"batch_id": m.groups(48) + 1, "event_id": np.sort(m.codes())})
    rows = rows.assign(first_pulse_index=rows.index % 48, last_pulse_index=rows.index % 48)
    rows = rows.assign(azimuth=m.numbers(0, 0.9), zenith=m.numbers(0, 0.4))
    m.split(rows, "train_meta.parquet", "test_meta.parquet", ["azimuth", "zenith"])
    m.answers(rows[m.is_test][["event_id", "azimuth", "zenith"]], {"azimuth": 1, "zenith": 1})
    pulses = rows[["event_id"]].assign(sensor_id=m.kind, time=m.noise(range(9000)), charge=m.numbers())
    for batch, own in pulses.groupby(rows.batch_id):
        m.save(f"{'test' if m.is_test[own.index[0]] else 'train'}/batch_{batch}.parquet", own)
    m.save("sensor_geometry.csv", pd.DataFrame({"sensor_id": range(6), "x": range(6), "y": 0.5, "z": range(6)}))


@miniature("smartphone-decimeter-2022")
def positions(m: StandIn) -> None:
    drives = [f"2020-06-{group + 1:02d}-US-MTV-1" for group in m.groups(24)]
    place = {"LatitudeDegrees": m.numbers(37, 0.01), "LongitudeDegrees": m.numbers(-122, 0.01)}
    rows = pd.DataFrame({"UnixTimeMillis": 1591304310441 + np.arange(m.rows) * 1000, **place})
    for drive, own in rows.groupby(pd.Series(drives)):
        folder = f"{'test' if m.is_test[own.index[0]] else 'train'}/{drive}/GooglePixel4"
        m.save(f"{folder}/device_gnss.csv", own.set_axis(["utcTimeMillis", "WlsPositionX", "WlsPositionY"], axis=1))
        if folder.startswith("train"):
            m.save(f"{folder}/ground_truth.csv", own)
    m.answers(m.test_rows(tripId=[f"{drive}-GooglePixel4" for drive in drives], **rows), dict.fromkeys(place, 37.9))


@miniature("multi-modal-gesture-recognition")
def gestures(m: StandIn) -> None:
    sequences = [" ".join(map(str, (kind + np.arange(1, 9) * 3) % 20 + 1)) for kind in m.kind]
    rows = pd.DataFrame({"Id": [f"{count + 1:04d}" for count in range(m.rows)], "Sequence": sequences})
    orders = [" ".join(map(str, m.random.permutation(20) + 1)) for _ in range(m.is_test.sum())]
    m.tables(rows, "Id", {"Sequence": orders}, "training.csv", sample="randomPredictions.csv")
    for row, one in enumerate(rows.Id):
        m.file(f"Sample0{one}/Sample0{one}_audio.wav", row)
        m.path(name := f"{'test' if m.is_test[row] else 'training1'}/Sample0{one}.zip")
        m.pack(f"Sample0{one}", name)
    for folder in ("training1", "test"):
        m.pack(folder, f"{folder}.tar.gz")
