"""Attribution of data preparation operations to columns."""

import pytest

from kglids_ingest.errors import KGFarmError
from kglids_ingest.operations import BUILTIN_OPERATIONS, parse_operations
from tests.support.operation_cases import INCOME_LOG, OPERATION_CASES


@pytest.mark.parametrize("code", OPERATION_CASES)
def test_operations_are_attributed_to_source_columns(source, code):
    analysis = source.analyze_cell(code)
    assert (analysis.operations, analysis.notes) == (OPERATION_CASES[code], ())


@pytest.mark.parametrize(
    "path",
    [
        r"'C:\\Users\\ann\\People.CSV'",
        r"'data\visits.csv'",
        "'https://example.org/a%20b/people.csv?raw=true'",
        "os.path.join(os.getcwd(), 'data', 'people.csv')",
        "Path(__file__).parent / 'people.csv'",
        "f'{root}/people.csv'",
        "root + '/people.csv'",
        "'%s/%s.csv' % (root, 'people')",
        "'{}/{name}.csv.gz'.format(root, name='people')",
        "'a/people.csv' if colab else 'people.csv'",
    ],
)
def test_path_expression_resolves_to_table(source, path):
    code = f"import os\nfrom pathlib import Path\nx = np.log(pd.read_csv({path})['income'])"
    assert source.analyze_cell(code).operations == INCOME_LOG


def test_dependencies_include_existing_and_missing_tables(source):
    assert source.analyze_cell("pd.read_csv('data/Later.csv.gz')\npd.read_csv(name)").result.dependencies == {
        "/people.csv",
        "later.csv",
    }


def test_operation_use_records_cell_line_and_call(source):
    analysis = source.analyze_cell("def fill(d):\n    d['age'] = d['age'].fillna(0)\n\nfill(df)")
    assert analysis.run_named_query("operations", "cell", "line", "kind") == {("2", "2", "cleaning")}
    query = "SELECT ?name { ?use farm:throughCall [ a farm:DataCleaning ; schema:name ?name ] }"
    assert analysis.run_query(query) == {("pandas.Series.fillna",)}


def test_custom_operations_are_recognized(source):
    custom = parse_operations(
        {
            "count": {"kind": "transformation", "calls": ["category_encoders.CountEncoder"]},
            "tidy": {"kind": "cleaning", "calls": ["acme.text.tidy"]},
        }
    )
    assert custom["count"].step == "category_encoders.CountEncoder"
    code = """
    import category_encoders as ce
    from acme.text import tidy
    a = ce.CountEncoder(cols=["city"]).fit_transform(df)
    b = ce.count.CountEncoder().fit_transform(df.drop(columns="city"))
    df["sex"] = tidy(df["sex"])
    """
    assert source.analyze_cell(code, operations=BUILTIN_OPERATIONS | custom).operations == {
        "count": "city sex",
        "tidy": "sex",
    }
    assert source.analyze_cell(code).operations == {}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("text", "must be a TOML table"),
        ({"calls": ["a.B"]}, "kind must be"),
        ({"kind": ["cleaning"], "calls": ["a.B"]}, "kind must be"),
        ({"kind": "cleaning", "calls": "a.B"}, "calls must be a list"),
        ({"kind": "cleaning", "calls": ["B"]}, "calls must be a list"),
        ({"kind": "cleaning", "call": ["a.B"]}, "Did you mean 'calls'"),
        ({"kind": "cleaning", "calls": ["a.B"], "step": 1}, "step must be"),
    ],
)
def test_invalid_operation_declaration_raises_with_its_name(entry, message):
    with pytest.raises(KGFarmError, match=message) as error:
        parse_operations({"custom": entry})
    assert "[operations.custom]" in str(error.value)
