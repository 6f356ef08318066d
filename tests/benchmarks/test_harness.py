import pytest
from click.testing import CliRunner

from benchmarks import checks, inputs
from benchmarks.__main__ import main
from benchmarks.contenders.task import ANSWERS_FILE, PROMPT, Task
from benchmarks.scenarios import Entry
from perf_dagster.testing import default_answer


@pytest.mark.slow
def test_a_tiny_scenario_gives_a_checked_row_for_each_contender(tmp_path):
    result = CliRunner().invoke(
        main, ["main", "--scale=0.001", "-c", "ours", "-c", "bare", f"--data={tmp_path}"]
    )

    assert result.exit_code == 0, result.output
    ours, bare = (line.strip("| ").split(" | ") for line in result.stdout.splitlines()[-2:])
    assert (ours[:3], bare[:3]) == (["main", "ours", "100"], ["main", "bare", "100"])
    assert [note.split()[0] for note in ours[-1].split(", ")] == ["plan", "buckets", "gate", "store"]


@pytest.mark.slow
def test_run_is_a_contender_too(tmp_path):
    result = CliRunner().invoke(main, ["main", "--scale=0.001", "-c", "ours-run", f"--data={tmp_path}"])

    assert result.exit_code == 0, result.output
    assert result.stdout.splitlines()[-1].startswith("| main | ours-run | 100 |")


@pytest.mark.parametrize(("billed", "rebilled"), [(9, 0), (11, 1), (10, 1)])
def test_a_wrong_bill_voids_a_run(billed, rebilled):
    with pytest.raises(checks.InvalidRunError, match="for 10 rows"):
        checks.check_bill({"billed": billed, "rebilled": rebilled}, 10)


@pytest.mark.parametrize("order", [[0, 1], [0, 2, 1], [0, 1, 2, 2]])
def test_a_missing_misplaced_or_extra_answer_voids_a_run(tmp_path, order):
    [table] = inputs.blocks(range(3), 400)
    answers = [default_answer(PROMPT.format(text=text)) for text in table["text"].to_pylist()]
    (tmp_path / ANSWERS_FILE).write_text("\n".join(answers[row] for row in order))

    with pytest.raises(checks.InvalidRunError, match="wrong answer"):
        checks.check_answers(Entry("bare"), Task("", "", str(tmp_path)), [range(3)])
