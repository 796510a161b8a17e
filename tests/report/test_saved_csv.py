from servemake.report.export.points_csv import read_csv


def test_excels_hint_and_spaces_after_separators_are_read(tmp_path):
    cells = dict.fromkeys(("labels", "topology", "request_rate", "isl", "osl", "reason"), "")
    cells |= {"recipe": "a", "model": "m", "workload": "w", "simulated": "FALSE"}
    cells |= {"concurrency": "4", "status": "Valid ", "output_tok_s": "12,5"}
    path = tmp_path / "points.csv"
    path.write_text("\r\n".join(["sep=;", "; ".join(cells), "; ".join(cells.values())]))
    ((row,),) = (series.rows for series in read_csv(path))
    assert (row.concurrency, row.values) == (4, {"output_tok_s": 12.5})
