"""Competitions whose rows are numbers and texts."""

import numpy as np
import pandas as pd
from stand_in import StandIn, miniature


@miniature("tabular-playground-series-dec-2021")
def forest_cover(m: StandIn) -> None:
    features = m.features(["Elevation", "Aspect", "Slope"]) | {"Soil_Type1": m.noise([0, 1])}
    m.tables(pd.DataFrame({"Id": m.codes(), **features, "Cover_Type": m.labels(range(1, 7))}), "Id", {"Cover_Type": 2})


@miniature("tabular-playground-series-may-2022")
def machine_states(m: StandIn) -> None:
    features = m.features(f"f_{k:02d}" for k in range(8)) | {"f_27": [code.upper() for code in m.ids(digits=10)]}
    m.tables(pd.DataFrame({"id": range(m.rows), **features, "target": m.labels([0, 1])}), "id", {"target": 0.5})


@miniature("new-york-city-taxi-fare-prediction")
def taxi_fares(m: StandIn) -> None:
    times = m.times()
    places = m.features(f"{end}_{axis}" for end in ("pickup", "dropoff") for axis in ("longitude", "latitude"))
    rows = pd.DataFrame({"key": times + ".0000001", "fare_amount": m.numbers(3, 4), "pickup_datetime": times + " UTC"})
    m.tables(rows.assign(**places, passenger_count=m.noise([1, 2, 3])), "key", {"fare_amount": 11.35}, "labels.csv")


@miniature("nomad2018-predict-transparent-conductors")
def conductors(m: StandIn) -> None:
    targets = {"formation_energy_ev_natom": m.numbers(0, 0.05), "bandgap_energy_ev": m.numbers(0.5, 0.6)}
    features = m.features(["percent_atom_al", "percent_atom_ga", "lattice_vector_1_ang"])
    rows = pd.DataFrame({"id": m.counters(1), "spacegroup": m.noise([12, 33, 167]), **features, **targets})
    m.tables(rows, "id", dict.fromkeys(targets, 0.1779))
    m.files("{part}/{}/geometry.xyz", rows.id)


@miniature("champs-scalar-coupling")
def couplings(m: StandIn) -> None:
    molecules = [f"dsgdb9nsd_{group:06d}" for group in m.groups(4)]
    atoms = {"atom_index_0": m.noise(range(4)), "atom_index_1": m.noise(range(4))}
    rows = pd.DataFrame({"id": range(m.rows), "molecule_name": molecules, **atoms, "type": m.labels(["1JHC", "2JHH"])})
    m.tables(rows.assign(scalar_coupling_constant=m.numbers(0, 9)), "id", {"scalar_coupling_constant": 0})
    m.split(pd.DataFrame({"molecule_name": molecules, "atom": m.noise("CH"), **m.features("xyz")}), "structures.csv")
    energies = pd.DataFrame({"molecule_name": molecules, "potential_energy": m.numbers()})
    m.save("potential_energy.csv", energies[~m.is_test][::4])


@miniature("ventilator-pressure-prediction")
def ventilators(m: StandIn) -> None:
    step = np.arange(m.rows) % 8
    rows = pd.DataFrame({"id": m.counters(1), "breath_id": m.groups(8), "R": 20, "C": 50, "time_step": step / 30})
    m.tables(rows.assign(u_in=m.numbers(), u_out=step // 4, pressure=m.numbers(5, 3)), "id", {"pressure": 0})


@miniature("nfl-player-contact-detection")
def player_contacts(m: StandIn) -> None:
    plays, step = [f"58{group:03d}_00{group:04d}" for group in m.groups(8)], np.arange(m.rows) % 8
    rows = pd.DataFrame({"game_play": plays, "datetime": m.times(), "step": step})
    rows = rows.assign(nfl_player_id_1=38590, nfl_player_id_2="G", contact=m.labels([0, 1]))
    rows.insert(0, "contact_id", rows.game_play + "_" + rows.step.astype(str) + "_38590_G")
    m.tables(rows, "contact_id", {"contact": 0}, "train_labels.csv", None)
    for name in ("player_tracking", "baseline_helmets", "video_metadata"):
        side = rows[["game_play", "step"]].assign(nfl_player_id=38590, **m.features(["x_position", "speed"]))
        m.split(side, f"train_{name}.csv", f"test_{name}.csv")
    m.files("{part}/{}_Endzone.mp4", plays)


@miniature("h-and-m-personalized-fashion-recommendations")
def recommendations(m: StandIn) -> None:
    customers, articles = m.ids(digits=32), m.labels(f"0{108775015 + k}" for k in range(6))
    bought = {"t_dat": m.times("%Y-%m-%d"), "customer_id": customers, "article_id": articles, "price": m.numbers()}
    m.save("transactions_train.csv", pd.DataFrame(bought).assign(sales_channel_id=2))
    m.save("customers.csv", pd.DataFrame({"customer_id": customers, "age": m.noise(range(18, 70))}))
    m.save("articles.csv", pd.DataFrame({"article_id": sorted(set(articles)), "prod_name": list("abcdef")}))
    m.answers(m.test_rows(customer_id=customers, prediction=articles), {"prediction": "0706016001 0706016002"})
    m.files("images/010/{}.jpg", articles)


@miniature("spooky-author-identification")
def authors(m: StandIn) -> None:
    classes = m.constant("classes", "CLASSES")
    rows = pd.DataFrame({"id": [f"id{code}" for code in m.codes(10**4)], "text": m.texts()})
    m.split(rows := rows.assign(author=m.labels(classes)), "train.csv", "test.csv", ["author"])
    m.one_hot(rows, "id", "author", classes)


@miniature("detecting-insults-in-social-commentary")
def insults(m: StandIn) -> None:
    comments = [f'"{text}"' for text in m.texts()]
    rows = pd.DataFrame({"Insult": m.labels([0, 1]), "Date": m.times("%Y%m%d%H%M%SZ"), "Comment": comments})
    m.split(rows, "train.csv", "test.csv", ["Insult"])
    m.answers(rows[m.is_test], {"Insult": 0}, "sample_submission_null.csv")


@miniature("jigsaw-toxic-comment-classification-challenge")
def toxic_comments(m: StandIn) -> None:
    flags = m.flags(m.constant("classes", "CLASSES"))
    rows = pd.DataFrame({"id": m.ids(), "comment_text": m.texts(), **flags})
    m.split(rows, "train.csv", "test.csv", list(flags))
    m.answers(m.test_rows(id=rows.id, **flags), dict.fromkeys(flags, 0.5))


@miniature("jigsaw-unintended-bias-in-toxicity-classification")
def biased_comments(m: StandIn) -> None:
    names = ["male", "female", "homosexual_gay_or_lesbian", "christian", "jewish", "muslim", "black", "white"]
    identities = {name: m.noise([0.0, 1.0]) for name in [*names, "psychiatric_or_mental_illness"]}
    rows = pd.DataFrame({"id": m.codes(), "target": m.numbers(0, 0.15), "comment_text": m.texts(), **identities})
    m.split(rows, "train.csv", "test.csv", ["target", *identities])
    answers = rows[m.is_test].rename(columns={"target": "toxicity"})
    m.answers(m.test_rows(id=rows.id, prediction=rows.target), {"prediction": 0.0}, for_grader=answers)


@miniature("facebook-recruiting-iii-keyword-extraction")
def keywords(m: StandIn) -> None:
    tags = m.lists(["c#", "java", "php", "python", "javascript", "sql"])
    rows = pd.DataFrame({"Id": m.codes(), "Title": m.texts(), "Body": m.texts(), "Tags": tags})
    m.split(rows, "train.csv", "test.csv", ["Tags"])
    m.answers(rows[m.is_test], {"Tags": "javascript c# python php java"})


@miniature("google-quest-challenge")
def question_ratings(m: StandIn) -> None:
    names = m.constant("classes", "CLASSES")
    ratings = {name: ((m.kind + k) % 6 + m.noise([0, 1])) / 6 for k, name in enumerate(names)}
    texts = {name: m.texts() for name in ("question_title", "question_body", "answer")}
    rows = pd.DataFrame({"qa_id": m.codes(), **texts, "category": m.noise(["CULTURE", "SCIENCE"]), **ratings})
    m.split(rows, "train.csv", "test.csv", names)
    m.answers(rows[m.is_test][["qa_id", *names]], dict.fromkeys(names, np.linspace(0, 1, m.is_test.sum())))


@miniature("learning-agency-lab-automated-essay-scoring-2")
def essays(m: StandIn) -> None:
    rows = pd.DataFrame({"essay_id": m.ids(digits=7), "full_text": m.texts(), "score": m.labels(range(1, 7))})
    m.tables(rows, "essay_id", {"score": m.noise(range(1, 7))[m.is_test]})


@miniature("lmsys-chatbot-arena")
def chat_preferences(m: StandIn) -> None:
    winners = m.flags(["winner_model_a", "winner_model_b", "winner_tie"], exclusive=True)
    texts = {name: [f'["{text}"]' for text in m.texts()] for name in ("prompt", "response_a", "response_b")}
    models = {name: m.noise(["first", "second", "third"]) for name in ("model_a", "model_b")}
    rows = pd.DataFrame({"id": m.codes(), **models, **texts, **winners})
    m.tables(rows, "id", dict.fromkeys(winners, 1 / 3), hidden=list(models))


@miniature("us-patent-phrase-to-phrase-matching")
def patent_phrases(m: StandIn) -> None:
    rows = pd.DataFrame({"id": m.ids(), "anchor": m.words(2), "target": m.texts(), "context": m.noise(["A47", "B61"])})
    m.tables(rows.assign(score=m.labels([0, 0.25, 0.5, 0.75, 1])), "id", {"score": 0})


@miniature("random-acts-of-pizza")
def pizza_requests(m: StandIn) -> None:
    later = {"request_text": m.texts(), "number_of_upvotes_of_request_at_retrieval": m.noise(range(9))}
    rows = pd.DataFrame({"request_id": m.ids(), "request_title": m.texts(), "request_text_edit_aware": m.texts()})
    rows = rows.assign(**later, requester_subreddits_at_request=[text.split() for text in m.words(2)])
    rows["requester_received_pizza"] = received = m.labels([False, True])
    m.split(rows, "train.json", "test.json", [*later, "requester_received_pizza"])
    for part in ("train", "test"):
        m.pack(f"{part}.json", f"{part}.zip", keep=True, with_folder=True)
    answers = m.test_rows(request_id=rows.request_id, requester_received_pizza=received.astype(int))
    m.answers(answers, {"requester_received_pizza": 0}, "sampleSubmission.csv")


@miniature("text-normalization-challenge-english-language", "text-normalization-challenge-russian-language")
def spoken_forms(m: StandIn) -> None:
    language = "en" if "english" in m.name else "ru"
    before = np.where(m.kind < 2, m.labels(["12", "7"]), [word + m.random.choice(list("aeiou")) for word in m.words(1)])
    after = np.where(m.kind < 2, m.labels(["twelve", "seven"]), before)
    places = {"sentence_id": m.counters() // 6, "token_id": np.arange(m.rows) % 6}
    rows = pd.DataFrame({**places, "class": np.where(m.kind < 2, "CARDINAL", "PLAIN"), "before": before})
    m.split(rows.assign(after=after), f"{language}_train.csv.zip", f"{language}_test_2.csv.zip", ["class", "after"])
    answers = m.test_rows(id=rows.sentence_id.astype(str) + "_" + rows.token_id.astype(str), after=after)
    m.answers(answers, {"after": before[m.is_test]}, f"{language}_sample_submission_2.csv.zip")


def _with_spans(m: StandIn) -> tuple[list[str], list[str]]:
    """Return texts, and the part of each that answers."""
    things = m.noise(["day", "film", "meal", "trip", "song", "walk", "game", "book"])
    spans = [f"{mood} {thing}" for mood, thing in zip(m.labels(["lovely", "awful", "plain"]), things, strict=True)]
    return [" ".join(parts) for parts in zip(m.words(4), spans, m.words(3), strict=True)], spans


@miniature("tweet-sentiment-extraction")
def tweets(m: StandIn) -> None:
    texts, spans = _with_spans(m)
    rows = pd.DataFrame({"textID": m.ids(), "text": texts, "selected_text": spans})
    m.tables(rows.assign(sentiment=m.labels(["positive", "negative", "neutral"])), "textID", {"selected_text": ""})


@miniature("chaii-hindi-and-tamil-question-answering")
def answer_spans(m: StandIn) -> None:
    texts, spans = _with_spans(m)
    rows = pd.DataFrame({"id": m.ids(), "context": texts, "question": m.texts(), "answer_text": spans})
    rows = rows.assign(answer_start=list(map(str.find, texts, spans)), language=m.noise(["hindi", "tamil"]))
    m.split(rows, "train.csv", "test.csv", ["answer_text", "answer_start"])
    m.answers(m.test_rows(id=rows.id, PredictionString=spans), {"PredictionString": "dummy text"})


@miniature("tensorflow2-question-answering")
def long_answers(m: StandIn) -> None:
    span, ids = {"start_token": 4, "end_token": 6}, m.codes().astype(str)
    annotations = [[{"yes_no_answer": "NONE", "long_answer": span, "short_answers": [span]}]] * m.rows
    rows = pd.DataFrame({"example_id": ids, "question_text": m.texts(), "document_text": _with_spans(m)[0]})
    rows = rows.assign(long_answer_candidates=[[span]] * m.rows, annotations=annotations)
    m.split(rows, "simplified-nq-train.jsonl", "simplified-nq-test.jsonl", ["annotations"])
    asked = [f"{one}_{length}" for one in ids[m.is_test] for length in ("short", "long")]
    perfect = pd.DataFrame({"example_id": asked, "PredictionString": "4:6"})
    m.answers(perfect, {"PredictionString": ""}, for_grader=rows[m.is_test])


@miniature("billion-word-imputation")
def missing_words(m: StandIn) -> None:
    sentences = pd.Series(m.texts())
    m.save("train_v2.txt.zip", "\n".join(sentences[~m.is_test]))
    answers = m.test_rows(id=m.counters(), sentence=sentences)
    m.save("test_v2.txt.zip", answers.assign(sentence=answers.sentence.str.replace(r" \w+", "", n=1, regex=True)))
    m.answers(answers, {}, sample=None)


@miniature("AI4Code")
def cell_orders(m: StandIn) -> None:
    ids, cells = m.ids(), list(zip(m.ids(digits=8), m.ids(digits=8), m.ids(digits=8), strict=True))
    for one, (first, note, last), is_test in zip(ids, cells, m.is_test, strict=True):
        kinds = {first: "code", last: "code", note: "markdown"}
        m.save(f"{'test' if is_test else 'train'}/{one}.json", {"cell_type": kinds, "source": kinds})
    rows = pd.DataFrame({"id": ids, "cell_order": list(map(" ".join, cells))})
    m.split(rows, "train_orders.csv")
    m.split(pd.DataFrame({"id": ids, "ancestor_id": m.ids(digits=8), "parent_id": ""}), "train_ancestors.csv")
    m.answers(rows[m.is_test], {"cell_order": [" ".join(sorted(own)) for own in np.array(cells)[m.is_test]]})


@miniature("stanford-covid-vaccine")
def rna_decay(m: StandIn) -> None:
    targets = ["reactivity", "deg_Mg_pH10", "deg_pH10", "deg_Mg_50C", "deg_50C"]
    bases = m.random.integers(0, 4, (m.rows, 12))
    sequences = ["".join("ACGU"[base] for base in row) for row in bases]
    rows = pd.DataFrame({"index": m.counters(), "id": [f"id_{one}" for one in m.ids(digits=9)], "sequence": sequences})
    rows = rows.assign(structure="..((....))..", seq_length=12, seq_scored=8, SN_filter=1)
    labelled = rows.assign(**{name: list(bases[:, :8] / 3) for name in targets})
    for name, part in (("train", labelled[~m.is_test]), ("test", rows[m.is_test].drop(columns="SN_filter"))):
        m.save(f"{name}.json", part.to_json(orient="records", lines=True))
    places = [f"{one}_{place}" for one in rows.id[m.is_test] for place in range(12)]
    perfect = pd.DataFrame({"id_seqpos": places, **dict.fromkeys(targets, bases[m.is_test].ravel() / 3)})
    m.answers(perfect, dict.fromkeys(targets, 0.0), for_grader=perfect.assign(keep=perfect.index % 12 < 8))
