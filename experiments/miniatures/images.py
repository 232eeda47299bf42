"""Competitions with a label, a value or a text for each image."""

from typing import Any

import numpy as np
import pandas as pd
from stand_in import StandIn, miniature


@miniature("aerial-cactus-identification")
def cacti(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(".jpg"), "has_cactus": m.labels([0, 1])})
    m.tables(rows, "id", {"has_cactus": 0.5}, test=None)
    m.files("{part}/{}", rows.id)
    for part in ("train", "test"):
        m.pack(part, f"{part}.zip")


@miniature("aptos2019-blindness-detection")
def retinas(m: StandIn) -> None:
    rows = pd.DataFrame({"id_code": m.ids(), "diagnosis": m.labels(range(5))})
    m.tables(rows, "id_code", {"diagnosis": 0})
    m.files("{part}_images/{}.png", rows.id_code)


@miniature("alaska2-image-steganalysis")
def hidden_messages(m: StandIn) -> None:
    folders = np.where(m.is_test, "Test", m.labels(["Cover", "JMiPOD", "JUNIWARD", "UERD"]))
    names = [f"{number:0{5 - is_test}d}.jpg" for number, is_test in zip(m.counters(1), m.is_test, strict=True)]
    m.files("{}/{}", folders, names)
    m.answers(m.test_rows(Id=names, Label=m.labels([0, 1, 1, 1])), {"Label": 0})


@miniature("bms-molecular-translation")
def molecules(m: StandIn) -> None:
    formulas = [f"InChI=1S/C{10 + kind}H{size}/c1-2" for kind, size in zip(m.kind, m.noise(range(40)), strict=True)]
    rows = pd.DataFrame({"image_id": m.ids(), "InChI": formulas})
    m.tables(rows, "image_id", {"InChI": "InChI=1S/H2O/h1H2"}, "train_labels.csv", None)
    m.save("extra_approved_InChIs.csv", rows[["InChI"]][:50])
    m.files("{part}/{0[0]}/{0[1]}/{0[2]}/{0}.png", rows.image_id)


@miniature("cassava-leaf-disease-classification")
def cassava(m: StandIn) -> None:
    rows = pd.DataFrame({"image_id": [f"{code}.jpg" for code in m.codes()], "label": m.labels(range(5))})
    m.tables(rows, "image_id", {"label": 4}, test=None)
    m.save("label_num_to_disease_map.json", {str(label): f"disease {label}" for label in range(5)})
    m.files("{part}_images/{}", rows.image_id)
    m.files("{part}_tfrecords/ld_{part}{:02d}-96.tfrec", m.groups(96))


@miniature("cdiscount-image-classification-challenge")
def products(m: StandIn) -> None:
    categories = m.labels(1000010653 + np.arange(6))
    m.save(
        "category_names.csv", pd.DataFrame({"category_id": np.unique(categories), "category_level1": list("abcdef")})
    )
    m.answers(m.test_rows(_id=range(m.rows), category_id=categories), {"category_id": 1000010653})
    for name in ("train", "test", "train_example"):
        m.file(f"{name}.bson", 0)


@miniature("dog-breed-identification", kinds=120)
def breeds(m: StandIn) -> None:
    classes = m.constant("dogs", "DOGS_LIST")
    m.split(rows := pd.DataFrame({"id": m.ids(), "breed": m.labels(classes)}), "labels.csv")
    m.one_hot(rows, "id", "breed", classes)
    m.files("{part}/{}.jpg", rows.id)


@miniature("dogs-vs-cats-redux-kernels-edition")
def dogs_and_cats(m: StandIn) -> None:
    m.files("{part}/{}{}.jpg", np.where(m.is_test, "", m.labels(["cat.", "dog."])), m.counters(1))
    for part in ("train", "test"):
        m.pack(part, f"{part}.zip", keep=True)
    m.answers(m.test_rows(id=m.counters(1), label=m.labels([0, 1])), {"label": 0.5})


@miniature("histopathologic-cancer-detection")
def tissue(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(), "label": m.labels([0, 1])})
    m.tables(rows, "id", {"label": 0}, "train_labels.csv", None)
    m.files("{part}/{}.tif", rows.id)


@miniature("hotel-id-2021-fgvc8")
def hotels(m: StandIn) -> None:
    rows = pd.DataFrame(
        {"image": m.ids(".jpg"), "chain": m.labels([0, 6]), "hotel_id": m.labels(range(500, 5900, 900))}
    )
    m.tables(rows.assign(timestamp=m.times()), "image", {"hotel_id": "36363 53586 18807 64314 60181"}, test=None)
    m.files("{part}_images/{}{}", np.where(m.is_test, "", rows.chain.astype(str) + "/"), rows.image)


@miniature("imet-2020-fgvc7")
def artworks(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(), "attribute_ids": m.lists(["13", "124", "405", "896", "1092", "2362"])})
    m.tables(rows, "id", {"attribute_ids": "0 1 2"}, test=None)
    m.save("labels.csv", pd.DataFrame({"attribute_id": range(3), "attribute_name": ["tags::a", "tags::b", "tags::c"]}))
    m.files("{part}/{}.png", rows.id)


@miniature("iwildcam-2019-fgvc6")
def camera_traps(m: StandIn) -> None:
    ids = m.ids(digits=32)
    rows = pd.DataFrame({"category_id": m.labels([0, 1, 4, 8, 11, 19]), "date_captured": m.times()})
    rows = rows.assign(file_name=[f"{one}.jpg" for one in ids], frame_num=m.noise([1, 2, 3]), id=ids)
    m.split(rows.assign(location=m.groups(12), width=1024, height=747), "train.csv", "test.csv", ["category_id"])
    answers = m.test_rows(Id=ids, Category=rows.category_id)
    m.answers(answers, {"Category": 0})
    answers.assign(Category=0).to_csv(m.public / "sample_submission.csv")  # with its index
    m.files("{part}_images/{}", rows.file_name)
    for part in ("train", "test"):
        m.pack(f"{part}_images", f"{part}_images.zip", keep=True)


@miniature("leaf-classification", kinds=99)
def leaves(m: StandIn) -> None:
    classes = m.constant("classes", "CLASSES")
    features = m.features(f"{kind}{k}" for kind in ("margin", "shape", "texture") for k in range(1, 9))
    rows = pd.DataFrame({"id": m.random.permutation(m.rows) + 1, "species": m.labels(classes), **features})
    m.split(rows, "train.csv", "test.csv", ["species"])
    m.one_hot(rows, "id", "species", classes)
    m.files("images/{}.jpg", rows.id)


@miniature("petfinder-pawpularity-score")
def pets(m: StandIn) -> None:
    flags = {name: m.noise([0, 1]) for name in ("Subject Focus", "Eyes", "Face", "Blur")}
    rows = pd.DataFrame({"Id": m.ids(), **flags, "Pawpularity": m.numbers(5, 14).astype(int)})
    m.tables(rows, "Id", {"Pawpularity": m.random.uniform(1, 100, m.is_test.sum()).round(2)})
    m.files("{part}/{}.jpg", rows.Id)


@miniature("plant-pathology-2020-fgvc7")
def apple_leaves(m: StandIn) -> None:
    names = np.char.add(np.where(m.is_test, "Test_", "Train_"), m.counters().astype(str))
    flags = m.flags(["healthy", "multiple_diseases", "rust", "scab"], exclusive=True)
    m.tables(pd.DataFrame({"image_id": names, **flags}), "image_id", dict.fromkeys(flags, 0.25))
    m.files("images/{}.jpg", names)


@miniature("plant-pathology-2021-fgvc8")
def apple_diseases(m: StandIn) -> None:
    labels = m.lists(["healthy", "scab", "rust", "complex", "powdery_mildew", "frog_eye_leaf_spot"])
    rows = pd.DataFrame({"image": m.ids(".jpg"), "labels": labels})
    m.tables(rows, "image", {"labels": "healthy"}, test=None)
    m.files("{part}_images/{}", rows.image)


@miniature("ranzcr-clip-catheter-line-classification", kinds=11)
def catheters(m: StandIn) -> None:
    scored = m.constant("classes", "CLASSES")
    flags = m.flags(list(dict.fromkeys([*scored, "CVC - Normal", "Swan Ganz Catheter Present"])))
    studies = [f"1.2.826.0.1.3680043.8.498.{code}" for code in m.codes(10**14)]
    rows = pd.DataFrame({"StudyInstanceUID": studies, **flags, "PatientID": m.ids(digits=9)})
    m.tables(rows, "StudyInstanceUID", dict.fromkeys(scored, 0), test=None)
    m.split(rows[["StudyInstanceUID"]].assign(label=m.labels(scored), data="[[1, 2], [3, 4]]"), "train_annotations.csv")
    m.files("{part}/{}.jpg", studies)


@miniature("siim-isic-melanoma-classification")
def moles(m: StandIn) -> None:
    rows = pd.DataFrame({"image_name": [f"ISIC_{code}" for code in m.codes(10**6)]})
    rows = rows.assign(patient_id=m.noise(f"IP_{k:07d}" for k in range(30)), sex=m.noise(["male", "female"]))
    outcomes = {"diagnosis": m.labels(["nevus", "melanoma"]), "benign_malignant": m.labels(["benign", "malignant"])}
    rows = rows.assign(age_approx=m.noise(range(20, 80, 5)), **outcomes, target=m.labels([0, 1]))
    m.tables(rows, "image_name", {"target": 0}, hidden=list(outcomes))
    m.files("{part}/{}.dcm", rows.image_name)
    m.files("jpeg/{part}/{}.jpg", rows.image_name)


@miniature("whale-categorization-playground")
def whales(m: StandIn) -> None:
    rows = pd.DataFrame({"Image": m.ids(".jpg"), "Id": m.labels(["new_whale", *(f"w_{k}287fbc" for k in range(5))])})
    m.tables(rows, "Image", {"Id": "new_whale w_1287fbc w_98baff9 w_7554f44 w_1eafe46"}, test=None)
    m.files("{part}/{}", rows.Image)


def _coco(m: StandIn, images: pd.DataFrame, categories: np.ndarray, **others: Any) -> tuple[Any, Any]:
    """Return the training and the test metadata. `others` are further fields of the annotations."""
    notes = pd.DataFrame({"image_id": images.iloc[:, 0], "category_id": categories, **others})
    names = [{"id": int(category), "name": f"species {category}"} for category in np.unique(categories)]
    train = {"annotations": notes[~m.is_test].to_dict("records"), "categories": names, "info": {"year": 2020}}
    return train | {"images": images[~m.is_test].to_dict("records")}, {"images": images[m.is_test].to_dict("records")}


@miniature("herbarium-2020-fgvc7", "herbarium-2021-fgvc8")
def herbarium(m: StandIn) -> None:
    root, categories = "nybg2020/" * ("2020" in m.name), m.labels([0, 1, 100, 101, 200, 201])
    ids = [
        str(count) if is_test else int(code)
        for count, code, is_test in zip(m.counters(), m.codes(), m.is_test, strict=True)
    ]
    folders = np.where(m.is_test, "000", [f"{category // 100:03d}/{category % 100:02d}" for category in categories])
    names = [f"images/{folder}/{one}.jpg" for folder, one in zip(folders, ids, strict=True)]
    images = pd.DataFrame({"id": ids, "file_name": names, "height": 1000, "width": 680, "license": 1})
    train, test = _coco(m, images, categories, id=ids, region_id=m.noise(range(4)))
    m.save(f"{root}train/metadata.json", train)
    m.save(f"{root}test/metadata.json", test)
    m.files(root + "{part}/{}", names)
    m.answers(m.test_rows(Id=ids, Predicted=categories), {"Predicted": 0})


@miniature("herbarium-2022-fgvc9")
def herbarium_genera(m: StandIn) -> None:
    categories, ids, names = m.labels([0, 1, 100, 101, 200, 201]), [], []
    for category, count, is_test in zip(categories, m.counters(), m.is_test, strict=True):
        ids.append(str(count) if is_test else f"{category:05d}__{count:03d}")
        folder = f"{category // 100:03d}/{category % 100:02d}"
        names.append(f"000/test-{count:06d}.jpg" if is_test else f"{folder}/{ids[-1]}.jpg")
    images = pd.DataFrame({"image_id": ids, "file_name": names, "license": 0})
    train, test = _coco(m, images, categories, genus_id=categories // 100, institution_id=m.noise(range(4)))
    m.save("train_metadata.json", train)
    m.save("test_metadata.json", test["images"])
    m.files("{part}_images/{}", names)
    m.answers(m.test_rows(Id=ids, Predicted=categories), {"Predicted": 42})


@miniature("inaturalist-2019-fgvc6")
def species(m: StandIn) -> None:
    categories = m.labels([3, 40, 41, 400, 570, 1009])
    folders = np.where(m.is_test, "test2019", [f"train_val2019/Plants/{category}" for category in categories])
    names = [f"{folder}/{name}" for folder, name in zip(folders, m.ids(".jpg"), strict=True)]
    images = pd.DataFrame({"id": m.codes(10**5), "file_name": names, "height": 600, "width": 800, "license": 3})
    train, test = _coco(m, images, categories, id=images.id)
    for name, content in (("train", train), ("test", test), ("val", train | {"images": [], "annotations": []})):
        m.save(f"{name}2019.json", content)
    m.files("{}", names)
    for folder in ("test2019", "train_val2019"):
        m.pack(folder, f"{folder}.tar.gz", keep=True)
    m.answers(m.test_rows(id=images.id, predicted=categories), {"predicted": 654}, "kaggle_sample_submission.csv")


@miniature("iwildcam-2020-fgvc7")
def animals(m: StandIn) -> None:
    ids, categories = m.ids(digits=32), m.labels([0, 2, 73, 372, 374, 675])
    images = pd.DataFrame({"id": ids, "file_name": [f"{one}.jpg" for one in ids], "location": m.groups(12)})
    train, test = _coco(m, images.assign(datetime=m.times()), categories, id=m.ids(), count=m.labels([0, 1, 1]))
    m.save("iwildcam2020_train_annotations.json", train)
    m.save("iwildcam2020_test_information.json", test)
    m.save("iwildcam2020_megadetector_results.json", {"images": [{"id": one, "detections": []} for one in ids]})
    m.files("{part}/{}.jpg", ids)
    m.answers(m.test_rows(Id=ids, Category=categories), {"Category": m.noise(range(676))[m.is_test]})


@miniature("rsna-breast-cancer-detection")
def mammograms(m: StandIn) -> None:
    m.kind = m.kind[::2].repeat(2)  # two views of each breast
    rows = pd.DataFrame({"site_id": 1, "patient_id": 10000 + m.groups(4), "image_id": m.codes()})
    rows = rows.assign(laterality=np.tile(list("LLRR"), m.rows // 4), view=np.tile(["CC", "MLO"], m.rows // 2))
    rows = rows.assign(age=40 + m.groups(4), cancer=m.labels([0, 1]), biopsy=m.labels([0, 1]), machine_id=29)
    m.split(rows, "train.csv")
    test = rows.assign(prediction_id=rows.patient_id.astype(str) + "_" + rows.laterality)[m.is_test]
    m.save("test.csv", test.drop(columns=["cancer", "biopsy"]))
    m.answers(test[["prediction_id", "cancer"]].drop_duplicates(), {"cancer": 0.02})
    m.files("{part}_images/{}/{}.dcm", rows.patient_id, rows.image_id)


@miniature("rsna-miccai-brain-tumor-radiogenomic-classification")
def brain_scans(m: StandIn) -> None:
    rows = pd.DataFrame({"BraTS21ID": [f"{k:05d}" for k in m.random.permutation(m.rows)]})
    m.tables(rows.assign(MGMT_value=m.labels([0, 1])), "BraTS21ID", {"MGMT_value": 0.5}, "train_labels.csv", None)
    for name in ("FLAIR/Image-1", "FLAIR/Image-2", "T1w/Image-1"):
        m.files(f"{{part}}/{{}}/{name}.dcm", rows.BraTS21ID)


@miniature("rsna-2022-cervical-spine-fracture-detection")
def spines(m: StandIn) -> None:
    studies = [f"1.2.826.0.1.3680043.{code}" for code in m.codes(10**4)]
    rows = pd.DataFrame({"StudyInstanceUID": studies, **m.flags(["patient_overall", *(f"C{k}" for k in range(1, 8))])})
    m.split(rows, "train.csv")
    m.split(rows.iloc[:, :1].assign(x=2, y=2, width=8, height=8, slice_number=1), "train_bounding_boxes.csv")
    asked = rows[m.is_test].melt("StudyInstanceUID", var_name="prediction_type", value_name="fractured")
    asked["row_id"] = asked.StudyInstanceUID + "_" + asked.prediction_type
    m.save("test.csv", asked.drop(columns="fractured"))
    m.answers(asked[["row_id", "fractured"]], {"fractured": 0.5}, for_grader=asked)
    for number in (1, 2):
        m.files(f"{{part}}_images/{{}}/{number}.dcm", studies)


@miniature("osic-pulmonary-fibrosis-progression")
def lungs(m: StandIn) -> None:
    rows = pd.DataFrame({"Patient": [f"ID{group:023d}" for group in m.groups(4)], "Weeks": np.arange(m.rows) % 4})
    rows = rows.assign(FVC=2000 + m.groups(4) * 30 - rows.Weeks * 20, Percent=m.numbers(50), Age=60, Sex="Male")
    m.split(rows, "train.csv")
    m.save("test.csv", rows[m.is_test][::4])
    answers = rows.assign(Patient_Week=rows.Patient + "_" + rows.Weeks.astype(str), Confidence=100)[m.is_test]
    m.answers(answers[["Patient_Week", "FVC", "Confidence"]], {"FVC": 2000}, for_grader=answers)
    m.files("{part}/{}/{}.dcm", rows.Patient, rows.Weeks + 1)
