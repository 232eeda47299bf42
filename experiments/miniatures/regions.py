"""Competitions whose answers are masks, boxes or whole images."""

import numpy as np
import pandas as pd
from PIL import Image
from stand_in import SIDE, StandIn, miniature


def _save_mask(m: StandIn, name: str, row: int, side: int = SIDE) -> None:
    Image.fromarray(m.mask(row, side).astype(np.uint8) * 255).save(m.path(name))


def _boxes(m: StandIn) -> pd.DataFrame:
    return pd.DataFrame(map(m.box, range(m.rows)), columns=["x_min", "y_min", "x_max", "y_max"])


def _joined(cells: pd.DataFrame) -> pd.Series:
    return cells.astype(str).agg(" ".join, axis=1)


@miniature("tgs-salt-identification-challenge")
def salt(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(digits=10), "rle_mask": np.where(m.kind > 0, m.run_lengths(101), "")})
    m.tables(rows, "id", {"rle_mask": "1 1"}, test=None)
    m.split(rows[["id"]].assign(z=m.noise(range(50, 900))), "depths.csv")
    for row, one in enumerate(rows.id):
        m.file(f"{'test' if m.is_test[row] else 'train'}/images/{one}.png", row, 101, patch=m.kind[row] > 0)
        if not m.is_test[row]:
            Image.fromarray(m.mask(row, 101) & (m.kind[row] > 0)).save(m.path(f"train/masks/{one}.png"))


@miniature("hubmap-kidney-segmentation")
def kidneys(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(digits=9), "encoding": m.run_lengths()})
    sizes = {"width_pixels": SIDE, "height_pixels": SIDE}
    m.split(rows, "train.csv")
    m.save("HuBMAP-20-dataset_information.csv", pd.DataFrame({"image_file": rows.id + ".tiff", **sizes}))
    perfect = m.test_rows(id=rows.id, predicted=rows.encoding)
    m.answers(perfect, {"predicted": ""}, for_grader=rows[m.is_test].assign(**sizes))
    m.files("{part}/{}.tiff", rows.id, patch=True)


@miniature("uw-madison-gi-tract-image-segmentation")
def organs(m: StandIn) -> None:
    days, slices = [f"case{group}_day0" for group in m.groups(8)], np.arange(m.rows) % 8 + 1
    ids = [f"{day}_slice_{number:04d}" for day, number in zip(days, slices, strict=True)]
    names, masks = ["large_bowel", "small_bowel", "stomach"], m.run_lengths(order="C")
    cells = [
        (ids[row], name, masks[row] * int(m.kind[row] % 3 == k))
        for row in range(m.rows)
        for k, name in enumerate(names)
    ]
    rows, is_test = pd.DataFrame(cells, columns=["id", "class", "segmentation"]), m.is_test.repeat(3)
    m.save("train.csv", rows[~is_test])
    m.save("test.csv", rows[is_test].drop(columns="segmentation"))
    perfect = rows[is_test].rename(columns={"segmentation": "predicted"})
    m.answers(perfect, {"predicted": "1 1 5 2"}, for_grader=perfect.assign(image_width=SIDE, image_height=SIDE))
    m.files("{part}/case{}/{}/scans/slice_{:04d}_32_32_1.50_1.50.png", m.groups(8), days, slices, patch=True)


@miniature("google-research-identify-contrails-reduce-global-warming")
def contrails(m: StandIn) -> None:
    records = pd.DataFrame({"record_id": m.codes(10**17).astype(str), "timestamp": m.codes(), "row_size": -2000.0})
    m.split(records, "train_metadata.json")
    m.save("validation_metadata.json", records[:0])
    for row, record in enumerate(records.record_id):
        folder = f"{'test' if m.is_test[row] else 'train'}/{record}"
        for band in ("08", "09"):
            np.save(m.path(f"{folder}/band_{band}.npy"), m.image(row, patch=True).astype(np.float32))
        if not m.is_test[row]:
            np.save(m.path(f"{folder}/human_pixel_masks.npy"), m.mask(row)[..., None].astype(np.int32))
    answers = m.test_rows(record_id=records.record_id, encoded_pixels=m.run_lengths(), height=SIDE, width=SIDE)
    m.answers(answers, {"encoded_pixels": "1 3 10 5"})


@miniature("vesuvius-challenge-ink-detection")
def ink(m: StandIn) -> None:
    masks = m.run_lengths(order="C")
    for row, folder in enumerate(["train/1", "train/2", "test/a"]):
        for depth in range(4):
            m.file(f"{folder}/surface_volume/{depth:02d}.tif", row, patch=True)
        Image.new("L", (SIDE, SIDE), 255).save(m.path(f"{folder}/mask.png"))
        if row < 2:
            _save_mask(m, f"{folder}/inklabels.png", row)
            m.save(f"{folder}/inklabels_rle.csv", pd.DataFrame({"Id": [row + 1], "Predicted": masks[row]}))
    perfect = pd.DataFrame({"Id": ["a"], "Predicted": masks[2]})
    m.answers(perfect, {"Predicted": "1 1 5 1"}, for_grader=perfect.assign(width=SIDE, height=SIDE))


@miniature("denoising-dirty-documents")
def dirty_pages(m: StandIn) -> None:
    numbers, cells = m.random.permutation(m.rows) + 1, []
    m.files("{part}/{}.png", numbers, patch=True)
    for row, number in enumerate(numbers):
        if m.is_test[row]:
            cells += [(f"{number}_{y + 1}_{x + 1}", float(value)) for (y, x), value in np.ndenumerate(m.mask(row))]
        else:
            _save_mask(m, f"train_cleaned/{number}.png", row)
    m.answers(pd.DataFrame(cells, columns=["id", "value"]), {"value": 1}, "sampleSubmission.csv")


@miniature("kuzushiji-recognition")
def characters(m: StandIn) -> None:
    boxes, signs = _boxes(m), m.labels(f"U+306{k}" for k in range(6))
    cells = boxes.assign(x_max=boxes.x_max - boxes.x_min, y_max=boxes.y_max - boxes.y_min)
    rows = pd.DataFrame({"image_id": m.ids(), "labels": signs + " " + _joined(cells)})
    m.split(rows, "train.csv")
    m.save("unicode_translation.csv", pd.DataFrame({"Unicode": np.unique(signs), "char": list("abcdef")}))
    perfect = m.test_rows(image_id=rows.image_id, labels=signs + " " + _joined(boxes.iloc[:, :2] + 1))
    m.answers(perfect, {"labels": "U+003F 1 1 U+FF2F 2 2"}, for_grader=rows[m.is_test])
    m.files("{part}_images/{}.jpg", rows.image_id, patch=True)
    for folder in ("train_images", "test_images"):
        m.pack(folder, f"{folder}.zip")


@miniature("vinbigdata-chest-xray-abnormalities-detection")
def chest_findings(m: StandIn) -> None:
    rows = pd.DataFrame({"image_id": m.ids(), "class_name": m.labels(["Nodule", "Opacity", "Fibrosis"])})
    rows = rows.assign(class_id=m.labels(range(3)), rad_id=m.noise(["R8", "R9"]), **_boxes(m).astype(float))
    rows.loc[m.kind == 5, ["class_name", "class_id", *_boxes(m)]] = "No finding", 14, 0, 0, 1, 1
    m.split(rows.assign(**rows[list(_boxes(m))].where(rows.class_id != 14, axis=0)), "train.csv")
    cells = rows.class_id.astype(str) + " 1 " + _joined(rows[list(_boxes(m))].astype(int))
    perfect = m.test_rows(image_id=rows.image_id, PredictionString=cells)
    m.answers(perfect, {"PredictionString": "14 1 0 0 1 1"}, for_grader=rows[m.is_test])
    for row, image in enumerate(rows.image_id):
        m.file(f"{'test' if m.is_test[row] else 'train'}/{image}.dicom", row, patch=m.kind[row] != 5)


@miniature("siim-covid19-detection")
def opacities(m: StandIn) -> None:
    studies, images = pd.Series(m.ids()), pd.Series(m.ids())
    names = ["Negative for Pneumonia", "Typical Appearance", "Indeterminate Appearance", "Atypical Appearance"]
    m.split(pd.DataFrame({"id": studies + "_study", **m.flags(names, exclusive=True)}), "train_study_level.csv")
    labels = "opacity 1 " + _joined(_boxes(m))
    m.split(
        pd.DataFrame({"id": images + "_image", "label": labels, "StudyInstanceUID": studies}), "train_image_level.csv"
    )
    kinds = m.labels(f"{kind} 1 0 0 1 1" for kind in ("negative", "typical", "indeterminate", "atypical"))
    parts = (
        m.test_rows(id=studies + "_study", PredictionString=kinds),
        m.test_rows(id=images + "_image", PredictionString=labels),
    )
    m.answers(pd.concat(parts), {"PredictionString": "none 1 0 0 1 1"})
    m.files("{part}/{}/{}/{}.dcm", studies, m.ids(), images, patch=True)


@miniature("3d-object-detection-for-autonomous-vehicles")
def vehicles(m: StandIn) -> None:
    boxes = _joined(_boxes(m)) + " 4.5 1.6 0.3 " + m.labels(["car", "bus"])
    rows = pd.DataFrame({"Id": m.ids(digits=32), "PredictionString": boxes})
    m.split(rows, "train.csv")
    m.answers(rows.assign(PredictionString="1.0 " + boxes)[m.is_test], {"PredictionString": ""})
    names = [f"host-a004_cam0_{code}" for code in m.codes()]
    shots = pd.DataFrame({"sample_token": rows.Id, "filename": [f"images/{name}.jpg" for name in names]})
    m.split(shots, "train_data/sample_data.json", "test_data/sample_data.json")
    m.files("{part}_images/{}.jpg", names, patch=True)
    m.files("{part}_lidar/{}.bin", names)
