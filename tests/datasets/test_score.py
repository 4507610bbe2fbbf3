import os
from pathlib import Path

import numpy as np
import pytest
from formats.store import in_float32
from support import crop, folder_data, save

BITS = np.repeat([[0] * 16, [1] * 8 + [0] * 8, [1] * 16], 4, axis=0)
PARTIAL_UKBENCH = "data=ukbench", "data.allow_partial=true"


@pytest.fixture
def names(lookalike):
    Path("rows.txt").write_text("".join(f"C:\\full\\ukbench{number:05}.jpg\r\n" for number in range(12)) + "\r\n")


@pytest.mark.usefixtures("names")
@pytest.mark.parametrize(
    ("rows", "size"), [(BITS, 2), (BITS > 0, 2), (2.0 * BITS - 1, 2), (np.packbits(BITS, axis=1), 2), (BITS - 0.4, 64)]
)
def test_codes_in_any_form_and_descriptors(lookalike, rows, size):
    np.save("rows.npy", rows)
    (result,) = lookalike("score", "rows.npy", "--json", *PARTIAL_UKBENCH).json_lines()
    assert (result["ns_score"], result["bytes_per_image"], result["partial"]) == (4, size, True)


@pytest.mark.usefixtures("names")
@pytest.mark.parametrize(
    ("rows", "cause"), [(BITS[:5], "12 names"), (BITS * np.nan, "not finite"), (BITS.astype(object), "numpy.save")]
)
def test_bad_arrays_name_the_cause(lookalike, rows, cause):
    np.save("rows.npy", rows)
    assert cause in lookalike.refuses("score", "rows.npy", *PARTIAL_UKBENCH)


def test_an_exported_index_scores_as_its_model_did(lookalike, photos):
    trained = lookalike.train("run", "model=itq", *folder_data(photos))
    with in_float32():  # as the run
        lookalike("index", photos, "index", "--checkpoint", "run/model.ckpt")
    lookalike("export", "index", "codes.npy")
    (scored,) = lookalike("score", "codes.npy", *folder_data(photos), "--json").json_lines()
    assert scored["map"] == pytest.approx(trained["map"])


def test_a_result_files_gaps_are_negatives_and_its_query_takes_no_rank(lookalike):
    Path("names.txt").write_text("100000.jpg\n100001.jpg\n100002.jpg\n100101.jpg\n")
    command = "score", "result.dat", "--names", "names.txt", "data=holidays", "data.allow_partial=true"
    Path("result.dat").write_text("100000.jpg 0 100000.jpg 2 100001.jpg\n")
    assert lookalike(*command, "--json").json_lines()[0]["map"] == pytest.approx(1 / 8)  # 1/4, and one never found
    Path("result.dat").write_text("100000.jpg 0 100002.jpg 0 100001.jpg\n")
    assert "line 1" in lookalike.refuses(*command)


def test_names_are_read_as_the_file_system_has_them(lookalike, tmp_path):
    names = [os.fsdecode(name) for name in (b"a/caf\xe9.jpg", b"a/no ending", b"b/one\xe2\x80\xa8line.jpg", b"b/d.jpg")]
    for number, name in enumerate(names):
        save(crop("coffee", number), tmp_path / "photos" / name, format="JPEG")
    Path("rows.txt").write_bytes(os.fsencode("\n".join(names)))
    np.save("rows.npy", [[1, 0.1], [1, 0.2], [0.1, 1], [0.2, 1]])
    (result,) = lookalike("score", "rows.npy", *folder_data("photos"), "--json").json_lines()
    assert (result["map"], result["num_queries"]) == (1, 4)


@pytest.mark.usefixtures("names")
def test_queries_of_another_length_are_refused(lookalike):
    np.save("rows.npy", BITS)
    np.save("queries.npy", BITS - 0.4)
    queries = "--queries", "queries.npy", "--query-names", "rows.txt"
    assert "kind or length" in lookalike.refuses("score", "rows.npy", *queries, *PARTIAL_UKBENCH)
