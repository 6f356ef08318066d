import csv

import dagster as dg
import openpyxl
import pytest
from click.testing import CliRunner
from pydantic import Field, computed_field, field_validator

from perf_dagster import Accuracy
from perf_dagster.cli import main
from perf_dagster.testing import Error
from tests.checks.teams import BAD, GOOD, TEAMS, Triage, answer
from tests.support.pipeline import QUIET, number_of, tickets


class Noted(Triage):
    note: str | None = None
    tags: list[str] = Field(default_factory=list)


class Priced(Triage):
    cents: int = Field(le=5_000)
    city: str

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100

    @field_validator("city")
    @classmethod
    def tidied(cls, city):
        return city.title()

    @computed_field
    @property
    def is_large(self) -> bool:
        return self.cents > 1_000


@pytest.fixture
def review(sqlite_url):
    def review(path, *options):
        return (
            CliRunner()
            .invoke(main, ["review", "triage", str(path), *options, "--store-url", sqlite_url])
            .output
        )

    return review


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def right_team(text):
    return TEAMS[int(text.split()[-1]) % 3]


def correct_csv(path):
    """Saved as a spreadsheet does where the decimal mark is a comma."""
    rows = [
        row | {"team": right_team(row["text"]), "urgent": row["urgent"].upper()} for row in read_csv(path)
    ]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def correct_workbook(path):
    book = openpyxl.load_workbook(path)
    assert {cell.data_type for row in book.active.rows for cell in row} == {"s"}
    assert len(book.active.data_validations) == 1
    for _, text, team, *_ in book.active.iter_rows(min_row=2):
        team.value = right_team(text.value)
    book.save(path)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize(("name", "correct"), [("sheet.csv", correct_csv), ("sheet.xlsx", correct_workbook)])
def test_a_corrected_sheet_serves_as_labelled_rows_and_as_corrections(
    notebook, provider, review, tmp_path, key, name, correct
):
    source = tickets(60)
    source = source.assign(
        id=source["id"].map("{:03}".format), text='=1+1; "é"\n' + "long " * 60 + source["text"]
    )
    options = {"key": key, "output": Noted}
    notebook.run(source, prompt=BAD, **options)
    sheet = tmp_path / name
    assert "Wrote 40 of 60 rows" in review(sheet, "--rows", "40")
    correct(sheet)

    table = notebook.run(source, prompt=BAD, corrections=sheet, **options).table
    corrected = table[table["_model"] == "correction"]
    assert len(corrected) == 40
    assert list(corrected["team"]) == [TEAMS[position % 3] for position in corrected.index]
    assert corrected["note"].isna().all()

    check = Accuracy(sheet, {"team": "team", "note": "note", "tags": "tags"}, at_least=0.9)
    assert notebook.run(source, prompt=GOOD, checks=[check], **options).verdict["mode"] == "all"
    assert provider.stats.billed == 120  # the sheet's inputs are the source's, to the letter


@pytest.mark.slow
def test_the_sample_is_random_has_failed_rows_and_overwrites_nothing(notebook, provider, review, tmp_path):
    provider.configure(
        respond=lambda call: Error(400, "No.") if number_of(call) % 100 == 99 else answer(call)
    )
    notebook.run(tickets(2_500), prompt=lambda row: row["text"])
    assert "with no answer" in review(tmp_path / "a.csv", "--rows", "1000")
    rows = read_csv(tmp_path / "a.csv")
    assert len({row["id"] for row in rows}) == 1_000
    assert 450 < sum(int(row["id"]) < 1_250 for row in rows) < 550
    assert all(row["text"] == f"ticket {row['id']}" for row in rows)
    assert all(row["team"] == ("" if int(row["id"]) % 100 == 99 else right_team(row["text"])) for row in rows)
    assert "exists" in review(tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv") == rows


def test_an_untouched_sheet_changes_no_value_that_a_validator_converts(notebook, provider, review, tmp_path):
    provider.configure(respond=lambda call: answer(call) | {"cents": number_of(call), "city": "rome"})
    plain = notebook.run(tickets(20), output=Priced).table
    sheet = tmp_path / "sheet.csv"
    review(sheet)
    check = Accuracy(sheet, {"cents": "cents", "city": "city"}, at_least=0.8)
    result = notebook.run(tickets(20), output=Priced, corrections=sheet, checks=[check])
    assert result.checks["accuracy"].metadata["right"] == 20
    fields = ["cents", "city", "is_large"]
    assert result.table[fields].equals(plain[fields])

    sheet.write_text("id,cents,city\n1,1500,\n2,,oslo\n")
    table = notebook.run(tickets(3), output=Priced, corrections=sheet).table
    assert table[fields].values.tolist() == [[0, "Rome", False], [1_500, "Rome", True], [200, "Oslo", False]]


def test_a_sheet_of_one_partition_corrects_only_the_same_rows_in_another(
    pipeline, review, sqlite_url, tmp_path
):
    def run(country, **options):
        assets, resources = pipeline.definitions(
            partitions_def=dg.StaticPartitionsDefinition(["de", "fr"]), **options
        )
        job = pipeline.batch.schedule("0 2 * * *").job
        result = dg.Definitions(assets, jobs=[job], resources=resources).resolve_job_def(job.name)
        table = result.execute_in_process(QUIET, partition_key=country).output_for_node("triage", "result")
        return table[["team", "_model"]].values.tolist()

    pipeline.store_url, pipeline.source = sqlite_url, tickets(3)
    run("de")
    sheet = tmp_path / "sheet.csv"
    review(sheet, "--partition", "de")
    with sheet.open("a", encoding="utf-8") as file:
        file.write("2,,billing,,fr\n")
    pipeline.source = tickets(3).assign(text=["ticket 0", "ticket 5", "ticket 7"])
    assert run("fr", corrections=sheet) == [
        ["billing", "correction"],
        ["sales", "model"],
        ["billing", "correction"],
    ]


def test_a_workbook_keeps_line_ends_and_control_characters(notebook, provider, review, tmp_path):
    source = tickets(20)
    source["text"] = "Hello,\r\n\x0c\x1b_x0041_ _x0041\r" + source["text"]
    notebook.run(source)
    review(tmp_path / "sheet.xlsx")
    notebook.run(source, checks=[Accuracy(tmp_path / "sheet.xlsx", {"team": "team"}, at_least=0.8)])
    assert provider.stats.billed == 20
