import re

import numpy as np

from keras_landmarks._reports.page import MAX_PICTURES, summary, write_report
from keras_landmarks._tasks.findings import Gallery, Picture, Table
from keras_landmarks._tasks.task import Evaluation


def test_a_page_is_offline_keeps_text_as_text_and_shows_the_highest_ranks(tmp_path):
    text, pixels = '"><script>x</script>', np.zeros((4, 4, 3), np.uint8)
    galleries = [
        Gallery(text, [Picture(f"{text} rank {rank}.", pixels, rank)]) for rank in range(40)
    ]
    tables = [Table("one title", [text, "b"], [[text, value]], text, "b") for value in (1.0, 4.0)]
    write_report(tmp_path / "report.html", text, [*tables, *galleries])
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "http" not in page
    assert (page.count("<table>"), page.count("<img")) == (1, MAX_PICTURES)
    assert "--share: 25%" in page
    assert "rank 39." in page
    assert "rank 0." not in page


def test_numbers_line_up_and_only_the_chosen_column_has_bars(tmp_path):
    rows = [["007", 7.5, 0.5, 3], ["caf\udce9", 12.25, 0.25, 45], ["1e3", 8.0, np.nan, 0]]
    table = Table("Scores", ["name", "minutes", "AP", "count"], rows, bars="AP", full_bar=1)
    evaluation = Evaluation({"ap": 0.5, "other": 1.0}, meanings={"ap": "precision"})
    sections = [summary(evaluation), table, Table("Nothing", ["a"], [])]
    write_report(tmp_path / "report.html", "title", sections)
    page = (tmp_path / "report.html").read_text()
    assert re.findall("<td.*?>(.*?)<", page) == [
        *["ap", "0.5", "precision"],
        *["007", "7.50", "0.50", "3"],
        *[r"caf\xe9", "12.25", "0.25", "45"],
        *["1e3", "8.00", "nan", "0"],
    ]
    assert re.findall(r"--share: (\d+)%", page) == ["50", "25"]
    assert "Nothing" not in page
