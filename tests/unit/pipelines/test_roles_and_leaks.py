"""Column roles, hyperparameters and data leakage."""

import pytest

FIT = "\nLogisticRegression().fit(X, y)"
EXPECTED_ROLES = {"target": "label", "selected": "age income", "discarded": "city id sex"}
ASSIGN_XY = "X, y = df[['age', 'income']], df['label']\n"
SPLIT = "X_train, X_test, y_train, y_test = train_test_split(X, y)\n"


@pytest.mark.parametrize(
    "code",
    [
        "X, y = df.drop(['id', 'city', 'sex', 'label'], axis=1), df['label']" + FIT,
        "X, y = df.iloc[:, 1:3].values, df.iloc[:, -1].values" + FIT,
        "name = 'label'\ny = df.pop(name)\nX = df[[c for c in df if c not in ('id', 'city', 'sex')]]" + FIT,
        "del df['id'], df['city'], df['sex']\nX, y = df.loc[:, df.columns != 'label'], df.label" + FIT,
        "cols = list(df.columns)\ncols.remove('id')\nX, y = df[cols[:2]], df[cols[-1]]" + FIT,
        "X, y = (df.age * df.income).to_frame(), (df.label > 0).astype(int)" + FIT,
        "X, y = np.c_[df.age, df.income], np.array(df.label)" + FIT,
        ASSIGN_XY + "from sklearn.decomposition import PCA\nX = PCA(1).fit_transform(X)" + FIT,
        ASSIGN_XY + "from imblearn.over_sampling import SMOTE\nX, y = SMOTE().fit_resample(X, y)" + FIT,
        ASSIGN_XY + SPLIT,
        ASSIGN_XY + "for name, model in {'a': LogisticRegression()}.items():\n    cross_val_score(model, X, y)",
        ASSIGN_XY + "build_model().fit(X, y)",
        ASSIGN_XY + "import xgboost\nxgboost.train({}, xgboost.DMatrix(X, label=y))",
        ASSIGN_XY + "import statsmodels.api as sm\nsm.Logit(y, sm.add_constant(X)).fit()",
        "import statsmodels.formula.api as smf\nsmf.logit('label ~ age + np.log(income)', df).fit()",
        "train, test = train_test_split(df)\nX, y = train[['age', 'income']], train.label" + FIT,
        "X, y = df.drop(columns='label'), df.label\n"
        "make_pipeline(ColumnTransformer([('n', 'passthrough', [1, 2])]), LogisticRegression()).fit(X, y)",
    ],
)
def test_roles_are_traced_to_source_columns(source, code):
    analysis = source.analyze_cell(code)
    assert (analysis.roles, analysis.leaks) == (EXPECTED_ROLES, set())


def test_roles_require_a_model_but_no_target(source):
    clustered = source.analyze_cell("from sklearn.cluster import KMeans\nKMeans().fit(df[['age', 'income']])")
    assert clustered.roles == {"selected": "age income", "discarded": "city id label sex"}
    assert source.analyze_cell("X = StandardScaler().fit_transform(df[['age']])").roles == {}


def test_no_column_is_discarded_if_features_are_partly_unknown(source):
    for features in ("df[['age'] + mystery()]", "np.hstack([df[['age']], mystery()])"):
        assert source.analyze_cell(f"X, y = {features}, df.label" + FIT).roles == {"target": "label", "selected": "age"}
    assert source.analyze_cell("X, y = mystery(df), df.label" + FIT).roles == {"target": "label"}


def test_hyperparameters_come_from_the_trained_model(source):
    code = """
    unused = LogisticRegression(C=9)
    steps = Pipeline([("model", LogisticRegression("l1", max_iter=2 * 50))])
    GridSearchCV(steps, {"model__C": [0.1, 1]}, cv=3).fit(df[["age"]], df.label)
    """
    assert source.analyze_cell(code).run_named_query("estimators", "parameter", "value") == {
        ("penalty", "l1"),
        ("max_iter", "100"),
        ("C", "0.1"),
        ("C", "1"),
    }


@pytest.mark.parametrize(
    "count_code",
    [
        SPLIT + "n = len(X_train)",
        "adults = df[df.age > 30]\nn = int(adults.shape[0] ** 0.5)",
        "n = 0\nfor v in mystery:\n    n += 1",
        "n = 0\nfor v in df.age:\n    n += 1",
        "n = 0\nfor _, row in df.iterrows():\n    n += 1",
        "n = 1\nfor _ in range(5):\n    n *= 2",
        "n = 1\nwhile n < 100:\n    n += 1",
    ],
)
def test_unknown_count_is_not_recorded_as_hyperparameter(source, count_code):
    code = f"{ASSIGN_XY}{count_code}\nLogisticRegression(C=len(X.columns), max_iter=n).fit(X, y)"
    assert source.analyze_cell(code).run_named_query("estimators", "parameter", "value") == {("C", "2")}


BEFORE_SPLIT, ON_TEST, TARGET_LEAK = "fitted_before_split", "fitted_on_test", "target_in_features"
LEAK_CASES = {
    ASSIGN_XY + "X = StandardScaler().fit_transform(X)\n" + SPLIT: {(2, BEFORE_SPLIT)},
    ASSIGN_XY + "X = scale(X)\n" + SPLIT: {(2, BEFORE_SPLIT)},
    ASSIGN_XY + "X = SelectKBest(k=1).fit_transform(X, y)\n" + SPLIT: {(2, BEFORE_SPLIT)},
    "df[['age']] = SimpleImputer().fit_transform(df[['age']])\n" + ASSIGN_XY + SPLIT: {(1, BEFORE_SPLIT)},
    ASSIGN_XY + SPLIT + "s = MinMaxScaler().fit(X)\nX_train = s.transform(X_train)": {(3, BEFORE_SPLIT)},
    ASSIGN_XY + "X = scale(X)\ncross_val_score(LogisticRegression(), X, y)": {(2, BEFORE_SPLIT)},
    ASSIGN_XY + "X = scale(X)\nfor a, b in KFold().split(X):\n    fold = X[a]": {(2, BEFORE_SPLIT)},
    ASSIGN_XY + "X = scale(X)\nX_train, X_test = X[:20], X[20:]": {(2, BEFORE_SPLIT)},
    ASSIGN_XY + SPLIT + "s = StandardScaler()\na = s.fit_transform(X_train)\nb = s.fit_transform(X_test)": {
        (5, ON_TEST)
    },
    "test = pd.read_csv('test.csv')\nboth = pd.concat([df, test])\nx = scale(both[['age']])": {(3, ON_TEST)},
    "X, y = df.drop(columns='id'), df.label" + FIT: {(2, TARGET_LEAK)},
    "df['good'] = df.income > 5\nX, y = df.drop(columns='good'), df.good" + FIT: {(3, TARGET_LEAK)},
    "df['rate'] = df.income / df.age\nX, y = df[['rate', 'id']], df.income" + FIT: {(3, TARGET_LEAK)},
    "X, y = df, df.label\n" + SPLIT: {(2, TARGET_LEAK)},
    # Tables that are not in the source
    "d = pd.read_csv('other.csv')\nX, y = scale(d.drop(columns='y')), d.y\n" + SPLIT: {(2, BEFORE_SPLIT)},
    "d = pd.read_csv('other.csv')\nX, y = d[['a', 'y']], d['y']" + FIT: {(3, TARGET_LEAK)},
    # No leak
    ASSIGN_XY + "X_train, X_test = X[:20], X[20:]\ns = StandardScaler().fit(X_train)\nb = s.transform(X_test)": set(),
    ASSIGN_XY + "s = StandardScaler().fit(X)\nadults = s.transform(X[X.age > 18])": set(),
    "d = pd.read_csv('other.csv')\nd = d.join(pd.get_dummies(d['c']))\nX, y = d.drop(columns='y'), d['y']" + FIT: set(),
    ASSIGN_XY + SPLIT + "s = StandardScaler()\na = s.fit_transform(X_train)\nb = s.transform(X_test)": set(),
    ASSIGN_XY + SPLIT + "cross_val_score(LogisticRegression(), scale(X_train), y_train)": set(),
    ASSIGN_XY + SPLIT + "p = make_pipeline(StandardScaler(), LogisticRegression())\np.fit(X_train, y_train)\n"
    "p.score(X_test, y_test)\ncross_val_score(p, X, y)\np.fit(X, y)": set(),
    ASSIGN_XY + "plotted = scale(X)\n" + SPLIT: set(),
    ASSIGN_XY + "X = SimpleImputer(strategy='constant').fit_transform(np.log(X))\n" + SPLIT: set(),
    "df['sex'] = LabelEncoder().fit_transform(df.sex)\nX, y = df[['sex']], df.label\n" + SPLIT: set(),
    "df['next'] = df.income.shift(-1)\nX, y = df[['income', 'age']], df['next']" + FIT: set(),
    "df['last'] = df.income.rolling(3).mean()\nX, y = df[['last', 'age']], df.income" + FIT: set(),
    "X, y = df, df.label\nX.drop(columns='label', inplace=True)" + FIT: set(),
    "X, y = df, df.label\n" + SPLIT + "LogisticRegression().fit(X_train[['age', 'id']], y_train)": set(),
}


@pytest.mark.parametrize("code", LEAK_CASES)
def test_leaks_are_reported_with_line_and_kind(source, code):
    assert source.analyze_cell(code).leaks == LEAK_CASES[code]


@pytest.mark.parametrize("expression", ["pd.read_csv('ab_test.csv')", "pd.read_csv('people.csv').query('age > 0')"])
def test_names_indicate_test_rows_only_if_code_mentions_training(source, expression):
    code = f"from sklearn.preprocessing import scale\nvalid_rows = {expression}\nx = scale(valid_rows)"
    assert source.analyze_file(code).leaks == set()
    assert source.analyze_file(code + "\ntrain = 1").leaks == {(3, ON_TEST)}


@pytest.mark.parametrize(
    "features",
    [
        "X = list(zip(df.age, df.income))",
        "X = np.array([df.age, df.income]).T",
        "X = np.vstack((df.age, df.income)).T",
        "X = pd.DataFrame([df.age, df.income]).transpose()",
        "X = df.get(['age', 'income'])",
        "_, X, _ = np.split(df.values, [1, 3], axis=1)",
        "X = [[row.age, row.income] for row in df.itertuples()]",
        "X = pd.DataFrame([{'a': row['age'], 'b': row['income']} for _, row in df.iterrows()])",
        "X = np.append(np.ones((30, 1)), df.values, axis=1)[:, [0, 2, 3]]",
        "X = np.insert(df.values, 0, 1, axis=1)[:, [0, 2, 3]]",
        "import statsmodels.api as sm\nX = sm.add_constant(df.values)[:, [0, 2, 3]]",
        "from patsy import dmatrices\n_, X = dmatrices('label ~ age + income', df)",
        "from aif360.datasets import StandardDataset as D\n"
        "X = D(df, 'label', [1], ['age'], features_to_keep=['income']).features",
        "X = pd.concat([df[['age', 'income']], pd.DataFrame(list(mystery), columns=['z'])], axis=1).iloc[:, :-1]",
    ],
)
def test_manually_assembled_features_are_traced(source, features):
    analysis = source.analyze_cell(f"{features}\nLogisticRegression().fit(X, df.label)")
    assert analysis.roles == {"target": "label", "selected": "age income", "discarded": "city id sex"}
    assert not analysis.leaks


@pytest.mark.parametrize(
    "code",
    [
        "y = []\nfor v in df.age:\n    if v > 30: y.append('old')\n    else: y.append('young')\n"
        "df['group'] = y\nLogisticRegression().fit(df[['income']], df.group)",
        "LogisticRegression().fit(df[['income']], pd.cut(df.age, 2, retbins=True)[0])",
        "from lazypredict.Supervised import LazyClassifier as L\nL().fit(*train_test_split(df[['income']], df.age))",
        "import tensorflow as tf\ntf.data.Dataset.from_tensor_slices((df[['income']].values, df.age.values))",
        "from autots import AutoTS\nAutoTS().fit(df, date_col='income', value_col='age')",
    ],
)
def test_derived_and_library_specific_targets_are_traced(source, code):
    assert source.analyze_cell(code).roles == {"target": "age", "selected": "income", "discarded": "city id label sex"}


def test_autoregressive_model_discards_other_columns(source):
    analysis = source.analyze_cell(
        "from statsmodels.tsa.arima.model import ARIMA\nARIMA(df.income, order=(1, 0, 0)).fit()"
    )
    assert (analysis.roles, analysis.leaks) == ({"target": "income", "discarded": "age city id label sex"}, set())
