import pytest

from kglids_ingest.errors import InputError, KGFarmError, find_similar_names, make_unknown_name_error, require_extra


def test_similar_names_are_ranked_and_limited_to_three():
    assert find_similar_names("price", ["prices_eur", "zone", "prices", "price_", "price"]) == [
        "price",
        "price_",
        "prices",
    ]


def test_similar_names_ignore_case_and_keep_the_original_case():
    assert find_similar_names("CUSTOMERID", ["CustomerId"], min_score=100) == ["CustomerId"]


def test_names_below_min_score_are_excluded():
    assert find_similar_names("prize", ["price"], min_score=75) == ["price"]
    assert find_similar_names("prize", ["price"], min_score=85) == []
    assert find_similar_names("prize", []) == []


def test_non_string_labels_are_compared_as_strings():
    assert find_similar_names(2023, [2024, None]) == ["2024"]


@pytest.mark.parametrize(
    ("known_names", "expected"),
    [
        (["price", "zone"], "There is no column 'prise'. Did you mean 'price'? Check it."),
        (["b", "a"], "There is no column 'prise'. Choose from 'a', 'b'. Check it."),
        (range(21), "There is no column 'prise'. Check it."),
    ],
)
def test_unknown_name_error_suggests_similar_names_or_lists_a_few(known_names, expected):
    error = make_unknown_name_error("column", "prise", known_names, hint="Check it.")
    assert isinstance(error, InputError) and str(error) == expected


def test_require_extra_accepts_an_installed_module_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "installed_module.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    require_extra("train", "installed_module", "Training")


def test_require_extra_raises_with_the_install_command():
    with pytest.raises(KGFarmError, match=r"^Training requires absent_module.*pip install .*\[train\]"):
        require_extra("train", "absent_module", "Training")
