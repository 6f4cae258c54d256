import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import planted
from starflow_plugins.estimators import TextClassifier, TextVectorizer

TEXTS, LABELS = map(list, zip(*planted.texts(), strict=True))
NEW_TEXTS, NEW_LABELS = map(list, zip(*planted.texts(60, seed=1), strict=True))


@pytest.mark.parametrize("classes", [["a|b", "a", " ", "b"], [10, -1, 2, 7]])
def test_any_values_can_be_classes(classes):
    y = [classes[int(label[-1])] for label in LABELS]
    model = TextClassifier().fit(TEXTS, y)
    assert is_classifier(model) and model.classes_.tolist() == sorted(classes)
    assert model.predict([f"t{i}w1 t{i}w2" for i in range(4)]).tolist() == classes


def test_a_text_without_a_known_word_gets_the_prior():
    model = TextClassifier().fit(TEXTS[:-2], LABELS[:-2])
    shares = model.predict_proba(["", "t1w1", "unheard"])
    assert shares.sum(axis=1) == pytest.approx(1) and shares[1].argmax() == 1
    assert shares[0] == pytest.approx(np.array([75, 75, 74, 74]) / 298) == shares[2]
    assert model.predict(["unheard"]).tolist() == ["topic0"]


def test_a_search_in_two_processes_and_its_result_saved():
    grid = {"learning_rate": [1e-9, 0.2]}
    search = GridSearchCV(TextClassifier(dim=8), grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(TEXTS, LABELS)
    assert search.best_params_ == {"learning_rate": 0.2}
    assert search.score(NEW_TEXTS, NEW_LABELS) > 0.95
    joblib.dump(search, "search.joblib")
    expected = search.predict_proba(NEW_TEXTS)
    for again in (
        joblib.load("search.joblib"),
        joblib.load("search.joblib", mmap_mode="r"),
        clone(search.best_estimator_).fit(TEXTS, LABELS),
    ):
        assert (again.predict_proba(NEW_TEXTS) == expected).all()


def test_vectors_in_a_pipeline_over_a_data_frame():
    columns = make_column_transformer((TextVectorizer(dim=8), "text"))
    pipeline = make_pipeline(columns.set_output(transform="pandas"), LogisticRegression())
    pipeline.fit(pd.DataFrame({"text": TEXTS}), pd.Series(LABELS))
    assert pipeline.score(pd.DataFrame({"text": NEW_TEXTS}), NEW_LABELS) > 0.95
    assert len(pipeline[0].get_feature_names_out()) == 8


def test_vectors_without_classes():
    vectorizer = TextVectorizer(dim=16, options={"subsample": 0}).fit(TEXTS)
    model = LogisticRegression().fit(vectorizer.transform(TEXTS), LABELS)
    assert model.score(vectorizer.transform(NEW_TEXTS), NEW_LABELS) > 0.8


def test_mistakes_raise_what_scikit_learn_expects():
    with pytest.raises(NotFittedError):
        TextClassifier().predict(TEXTS)
    for texts in ("one text", [None] * 300, pd.DataFrame({"text": TEXTS})):
        with pytest.raises(ValueError, match="one column of strings"):
            TextClassifier().fit(texts, LABELS)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        TextClassifier().fit(TEXTS, LABELS[1:])
    with pytest.raises(ValueError, match="did you mean dropout"):
        TextClassifier(options={"dropuot": 0.1}).fit(TEXTS, LABELS)
