import pytest

from kglids_ingest.identifiers import make_unique_name


@pytest.mark.parametrize(
    ("used_names", "expected"),
    [
        (set(), "price"),
        ({"price_2", "Price"}, "price"),
        ({"price"}, "price_2"),
        ({"price", "price_2", "price_4"}, "price_3"),
    ],
)
def test_unique_name_has_the_first_unused_suffix(used_names, expected):
    assert make_unique_name("price", used_names) == expected


def test_template_and_start_format_the_suffix():
    assert make_unique_name("price", ["price", "price.1"], template="{}.{}", start=1) == "price.2"


def test_braces_in_the_name_are_literal_and_used_names_is_not_modified():
    used_names = {"{0}"}
    assert make_unique_name("{0}", used_names) == "{0}_2"
    assert used_names == {"{0}"}
