import numpy as np
import pytest

from benchmarks.distillation.procedure import distil, made_up
from perf_dagster.engine.distilling import features
from perf_dagster.engine.distilling.features import text_features
from perf_dagster.engine.distilling.procedure import Distillation


def run(features, answers, known=None, **options):
    asked = []

    def buy(rows):
        asked.extend(rows.tolist())
        return [answers[row] for row in rows]

    done = Distillation(features, known or {}, buy, agreement=0.95, confidence=0.95, seed=0, **options).run()
    return asked, {row: done.answers[code] for row, code in zip(done.rows, done.codes, strict=True)}, done


def of_texts(texts):
    return text_features(len(texts), lambda rows: [texts[row] for row in rows])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hard", "skewed", "sorted"])
def test_the_table_keeps_the_promise(kind):
    trials = [distil(*made_up(kind, 1000, seed), seed) for seed in range(40)]
    assert sum(trial.agreement < trial.certified for trial in trials) <= 5  # 2 are expected at the most
    assert min(trial.certified for trial in trials) >= 0.95
    assert np.mean([trial.bought for trial in trials]) < 0.8


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.8, 0.2], [0.05] * 20])
def test_noise_is_bought_whole(shares):
    labels = np.random.default_rng(0).choice(len(shares), 600, p=shares)
    assert distil(made_up("easy", 600, 0)[0], labels, 0).bought == 1


def test_the_same_inputs_give_the_same_rounds_and_no_row_is_asked_twice():
    first, second = (distil(*made_up("hard", 1000, 1), 7) for _ in range(2))
    assert first == second
    asked = [row for rows in first.rounds for row in rows]
    assert len(asked) == len(set(asked))


def test_several_fields_agree_together_and_only_in_combinations_that_the_model_gave():
    random = np.random.default_rng(0)
    answers = [
        (team, team != "sales" and bool(random.integers(2))) for team in ["billing", "bugs", "sales"] * 400
    ]
    texts = [f"{team} {'now' if urgent else 'later'} #{n}" for n, (team, urgent) in enumerate(answers)]
    asked, labels, _ = run(of_texts(texts), answers)
    assert len(asked) < 300
    assert labels == {row: answers[row] for row in set(range(1200)) - set(asked)}


@pytest.mark.parametrize("text", ["", " ", "?!", "same", "請退款"])
def test_texts_that_say_nothing_serve_when_there_is_one_label(text):
    asked, labels, _ = run(of_texts([text] * 600), [("spam",)] * 600)
    assert len(asked) + len(labels) == 600
    assert len(labels) > 300


def test_failed_rows_count_against_the_classifier_and_leave_the_table():
    points, labels = made_up("easy", 2000, 0)
    answers = [None if row % 50 == 0 else (label,) for row, label in enumerate(labels)]
    asked, distilled, done = run(points, answers)
    assert not set(asked) & set(distilled)
    assert 0 < done.most_disagreements <= 0.05 * (2000 - sum(answers[row] is None for row in asked))


def test_earlier_audits_that_use_up_the_budget_leave_none():
    points, labels = made_up("easy", 1000, 0)
    answers, left_alone = [(label,) for label in labels], dict.fromkeys(range(500))
    assert run(points, answers, left_alone, other_rows=500, spent=25)[1]
    assert not run(points, answers, left_alone, other_rows=500, spent=50)[1]


def test_a_table_larger_than_a_matrix_may_be_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr(features, "MAX_ROWS", 500)
    texts, sizes = [f"{('red', 'green', 'blue')[n % 3]} item {n}" for n in range(3000)], []

    def texts_of(rows):
        sizes.append(len(rows))
        return [texts[row] for row in rows]

    _, labels, _ = run(text_features(3000, texts_of), [(n % 3,) for n in range(3000)])
    assert max(sizes) <= 500
    assert len(labels) > 2500
    assert all(label == (row % 3,) for row, label in labels.items())
