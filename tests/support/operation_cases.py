"""Code snippets, and the columns that each operation is expected to be applied to.

`df` is people.csv, with the columns id, age, income, city, sex and label. age and city contain nulls.
"""

SCALE = "out = StandardScaler().fit_transform"
AGE_FILLNA, INCOME_LOG = {"fillna": "age"}, {"log": "income"}
OPERATION_CASES = {
    # Missing values
    "df = df.dropna()": {"drop": "age city"},
    "df.dropna(subset=['age', 'income'], inplace=True)": {"drop": "age income"},
    "ids = df.dropna()[['id']]": {"drop": "age city"},
    "df = df.dropna(axis=1)\nX = df.fillna(0)": {"drop": "age city"},
    "df = df.dropna(axis=1, thresh=len(df) - 2)": {"drop": "age"},
    "df = df.fillna(0)": {"fillna": "age city"},
    "df = df.fillna(df.mean())": AGE_FILLNA,
    "df = df.fillna({'age': 0, 'income': 1})": {"fillna": "age income"},
    "df.age.fillna(0, inplace=True)\ndf = df.dropna()": {"fillna": "age", "drop": "city"},
    "df['age'] = df.groupby('sex')['age'].transform(lambda s: s.fillna(s.mean()))": AGE_FILLNA,
    "df.loc[df.age.isnull(), 'age'] = 30": AGE_FILLNA,
    "df['age'] = np.where(df.age.isna(), 30, df.age)": AGE_FILLNA,
    "df['age'] = df['age'].replace(np.nan, 0)": AGE_FILLNA,
    "df = df.interpolate().dropna()": {"interpolate": "age", "drop": "city"},
    "for c in df:\n    if df[c].isna().sum() / len(df) > 0.05:\n        df[c] = df[c].fillna(0)": AGE_FILLNA,
    "df = df.ffill()": {"fillna": "age city"},
    "df['age'] = df['age'].interpolate()": {"interpolate": "age"},
    "X = df[['age', 'income']]\nX = KNNImputer().fit_transform(X)": {"impute": "age"},
    "df[['age', 'income']] = SimpleImputer().fit_transform(df[['age', 'income']])": {"impute": "age income"},
    "X = df.values\ni = SimpleImputer().fit(X[:, 1:3])\nX[:, 1:3] = i.transform(X[:, 1:3])": {"impute": "age"},
    "df['income'] = df['income'].replace(0, np.nan)\ndf = df.dropna()": {"drop": "age city income"},
    "df.update(df[['age']].fillna(0))": AGE_FILLNA,
    "df.loc[3:5, 'income'] = np.nan\ndf = df.dropna()": {"drop": "age city income"},
    "df = pd.concat([pd.read_csv('elsewhere.csv'), df]).dropna()": {"drop": "age city"},
    "d = pd.read_csv('bare.csv', header=None, prefix='X')\nd['X1'].fillna(0, inplace=True)": {"fillna": "column_1"},
    # Iteration, concatenation and third-party transformers
    "out = []\nfor v in df.income:\n    out.append(np.log(v))": INCOME_LOG,
    "d = pd.concat([g[g.age > 3] for _, g in df.groupby('city')])\nx = np.log(d.income)": INCOME_LOG,
    "a, b = np.split(df, [20])\nx = np.log(a.income)": INCOME_LOG,
    "x = np.log(df.set_index('income').index)": INCOME_LOG,
    "np.save('logs', np.log(df.income))": INCOME_LOG,
    "x = pd.get_dummies(df, columns=[c for c in df if np.dtype(df[c]) == 'O'])": {"onehot_encoder": "city sex"},
    "from sklearn.feature_extraction import DictVectorizer as V\n"
    "x = V().fit_transform(df[['age', 'city']].to_dict('records'))": {"onehot_encoder": "city"},
    "from feature_engine.encoding import OneHotEncoder as E\n"
    "d = E(drop_last=True, variables=['sex']).fit_transform(df[['sex', 'age']])\n"
    "x = scale(d.iloc[:, :-1])": {"onehot_encoder": "sex", "standard_scaler": "age"},
    "from sklearn_pandas import DataFrameMapper as M\n"
    "x = M([(['age'], [SimpleImputer()]), ('city', LabelBinarizer())]).fit_transform(df)": {
        "impute": "age",
        "onehot_encoder": "city",
    },
    "from sklearn.ensemble import VotingClassifier as V\n"
    "V([('a', make_pipeline(MinMaxScaler(), LogisticRegression()))]).fit(df[['age']], df.label)": {
        "minmax_scaler": "age"
    },
    # Results that are not stored
    "df.fillna(0)\ndf['age'].fillna(0)\nnp.log(df.income).hist()\nprint(df.dropna())": {},
    "df[['age']].fillna(0, inplace=True)": {},
    "m = df.age.dropna().mean()\nn = len(df.dropna())": {},
    "StandardScaler().fit(df[['age']])": {},
    "def unused():\n    df['income'] = np.log(df['income'])": {},
    "if False:\n    df = df.dropna()": {},
    # Column identity
    "d = pd.get_dummies(df, columns=['sex'])\nx = np.log(d['sex'])": {"onehot_encoder": "sex"},
    "df = df.rename(columns={'income': 'pay'})\ndf['x'] = np.log(df['pay'] + 1)": INCOME_LOG,
    "df.columns = [c.upper() for c in df.columns]\ndf['x'] = np.log(df.INCOME)": INCOME_LOG,
    "df.columns = list('abcdef')\nx = np.log(df.c)": INCOME_LOG,
    "df.columns = ['a', 'b', 'c', 'd', 'e', 'f']\nx = np.log(df.c.astype(float).copy())": INCOME_LOG,
    "df.columns = df.columns.str.title()\ndf = df.set_index('Id').reset_index()\nx = np.log10(df.Income)": INCOME_LOG,
    "other = df\nother.rename(columns=str.upper, inplace=True)\nx = np.log(df['INCOME'])": INCOME_LOG,
    "df['pay'] = mystery(df['income'])\ndf['pay'] = np.log(df['pay'])": INCOME_LOG,
    "df['ratio'] = np.log(df['income'] / df['age'])": {},
    "df['income'] = 0\ndf['income'] = np.log(df['income'])": {},
    "x = np.log(df['absent'])\ny = np.log(df[mystery()])": {},
    f"{SCALE}(df.drop(columns=mystery()))": {},
    f"{SCALE}(df[['age'] + mystery()])": {"standard_scaler": "age"},
    "both = pd.concat([df, pd.read_csv('test.csv')])\nboth['x'] = np.log(both.income)": INCOME_LOG,
    "m = df.merge(pd.read_csv('visits.csv'), on='id')\nx = np.sqrt(m[['visits', 'income_x']])": {
        "sqrt": "income visits"
    },
    "df.to_csv('clean.csv', index=False)\nx = np.log(pd.read_csv('clean.csv').income)": INCOME_LOG,
    # Unary transforms
    "df['x'] = df['income'].apply(np.log1p)": INCOME_LOG,
    "import math\ndf['x'] = df['income'].map(lambda v: math.log(v) if v > 0 else 0)": INCOME_LOG,
    "df['x'] = [np.log(v) for v in df['income']]": INCOME_LOG,
    "df['x'] = df.apply(lambda row: np.log(row['income']), axis=1)": INCOME_LOG,
    "df = df.assign(x=lambda d: np.log(d.income), y=df.age ** 2)": {"log": "income", "square": "age"},
    "df['x'] = df.age ** (1 / 2)\ndf['y'] = np.power(df.income, 2)": {"sqrt": "age", "square": "income"},
    "error = (df.income - predicted) ** 2\nspread = (df.age - df.age.mean()) ** 2": {},
    "df[['age', 'income']] = df[['age', 'income']].apply(np.tanh)": {"tanh": "age income"},
    "out = FunctionTransformer(np.log1p).fit_transform(df[['income']])": INCOME_LOG,
    # Scalers
    f"{SCALE}(df.iloc[:, 1:3].values)": {"standard_scaler": "age income"},
    f"{SCALE}(df.loc[:, 'id':'age'])": {"standard_scaler": "age id"},
    f"{SCALE}(df.select_dtypes('number').drop('label', axis=1))": {"standard_scaler": "age id income"},
    f"{SCALE}(df[df.columns.difference(['city', 'sex', 'id', 'label'])])": {"standard_scaler": "age income"},
    f"{SCALE}(df.loc[:, df.dtypes == float])": {"standard_scaler": "age income"},
    f"{SCALE}(df[df.columns[1:3]].to_numpy())": {"standard_scaler": "age income"},
    f"{SCALE}(df.filter(regex='^i'))": {"standard_scaler": "id income"},
    f"{SCALE}(df.income.values.reshape(-1, 1))": {"standard_scaler": "income"},
    f"d = pd.get_dummies(df)\n{SCALE}(d[['sex_male']])": {
        "onehot_encoder": "city sex",
        "standard_scaler": "sex",
    },
    "df['age'] = (df.age - df.age.mean()) / df.age.std()": {"standard_scaler": "age"},
    "X = df[['age', 'id']]\nX = (X - X.min()) / (X.max() - X.min())": {"minmax_scaler": "age id"},
    "x = minmax_scale(df.age)\ny = RobustScaler().fit(df[['id']]).transform(df[['id']])": {
        "minmax_scaler": "age",
        "robust_scaler": "id",
    },
    # Encoders
    "df['sex'] = df['sex'].map({'male': 0, 'female': 1})\nd = pd.get_dummies(df)": {
        "ordinal_encoder": "sex",
        "onehot_encoder": "city",
    },
    "df['sex'] = df['sex'].map({'male': 'M'})\ndf['age'] = df['age'].replace(99, 0)": {},
    "df.replace({'sex': {'male': 0, 'female': 1}}, inplace=True)": {"ordinal_encoder": "sex"},
    "df = df.replace(['male', 'female'], [0, 1])": {"ordinal_encoder": "sex"},
    "df['c'] = df.city.astype('category').cat.codes\ndf['s'] = pd.factorize(df.sex)[0]": {
        "ordinal_encoder": "city sex"
    },
    "codes = {v: n for n, v in enumerate(df.city.unique())}\ndf['city'] = df.city.map(codes)": {
        "ordinal_encoder": "city"
    },
    "df[['city', 'sex']] = df[['city', 'sex']].apply(LabelEncoder().fit_transform)": {"ordinal_encoder": "city sex"},
    "X = df.values\nX[:, 3] = LabelEncoder().fit_transform(X[:, 3])": {"ordinal_encoder": "city"},
    "df = pd.get_dummies(df, columns=['label'])": {"onehot_encoder": "label"},
    "df = df.join(pd.get_dummies(df.city, prefix='in'))": {"onehot_encoder": "city"},
    "df['n'] = df.city.apply(lambda v: len(v.split()) if v != '?' else 0)": {},
    "df['n'] = df.city.apply(lambda v: 1 if len(v) > 3 else 0)": {"ordinal_encoder": "city"},
    # Outliers
    "q1, q3 = df.age.quantile([0.25, 0.75])\ndf = df[df.age < q3 + 1.5 * (q3 - q1)]": {"outliers": "age"},
    "df = df[(np.abs(stats.zscore(df[['age', 'id']])) < 3).all(axis=1)]": {"outliers": "age id"},
    "df['age'] = df.age.clip(upper=df.age.quantile(0.99))": {"outliers": "age"},
    "df.loc[df.age > df.age.mean() + 3 * df.age.std(), 'age'] = 90": {"outliers": "age"},
    "df.drop(df[df.age > df.age.quantile(0.99)].index, inplace=True)": {"outliers": "age"},
    "from sklearn.ensemble import IsolationForest\nok = IsolationForest().fit_predict(df[['id']])": {"outliers": "id"},
    "df = df[df.age > 18]\nrich = df[df.income > df.income.median()]": {},
    "from sklearn.neighbors import LocalOutlierFactor as L\ndf = df[L().fit_predict(df[['id']]) == 1]": {
        "outliers": "id"
    },
    # Control flow
    "n = 1\nwhile n < 3:\n    x = np.sqrt(df[df.columns[n]])\n    n += 1": {"sqrt": "age income"},
    "x = list(map(np.log, df.income))\ny = df.age.transform('sqrt')": {"log": "income", "sqrt": "age"},
    "p = Pipeline([])\np.steps.append(('s', RobustScaler()))\nx = p.fit_transform(df[['id']])": {"robust_scaler": "id"},
    "for c in df.select_dtypes('object'):\n    df[c] = LabelEncoder().fit_transform(df[c])": {
        "ordinal_encoder": "city sex"
    },
    "for c in df:\n    if df[c].dtype != 'O':\n        continue\n    df[c] = df[c].factorize()[0]": {
        "ordinal_encoder": "city sex"
    },
    "for c in df.columns:\n    df[c] = df[c].fillna(0)": {"fillna": "age city"},
    "for c in df.columns[df.isnull().mean() > 0.05]:\n    df[c] = df[c].fillna(0)": AGE_FILLNA,
    "for c in df:\n    if df[c].nunique() == 3:\n        d = pd.get_dummies(df[c])": {"onehot_encoder": "city"},
    "for c in ['age', 'income']:\n    if df[c].skew() > 1:\n        df[c] = np.log(df[c])": {},
    "for c in ['age', 'income']:\n    if df[c].skew() < 1:\n        continue\n    df[c] = np.log(df[c])": {},
    "cols = [c for c in ['age', 'id'] if df[c].skew() > 1]\ndf[cols] = np.log(df[cols])": {},
    "for n in range(1, 3):\n    df.iloc[:, n] = np.sqrt(df.iloc[:, n])": {"sqrt": "age income"},
    "for frame in [df]:\n    frame['age'] = frame['age'].fillna(0)": AGE_FILLNA,
    "with open('people.csv') as file:\n    x = np.log(pd.read_csv(file).income)": INCOME_LOG,
    "try:\n    df.age = df.age.fillna(0)\nexcept:\n    df = 0\nfinally:\n    x = np.log(df.income)": AGE_FILLNA
    | INCOME_LOG,
    "if options.fill:\n    df = df.fillna({'age': 0})\nx = np.log(df.income)": AGE_FILLNA | INCOME_LOG,
    "def fill(frame, name='age'):\n    frame[name] = frame[name].fillna(0)\nfill(df)": AGE_FILLNA,
    "def logged(frame, *names):\n    return np.log(frame[list(names)])\nx = df.pipe(logged, 'income')": INCOME_LOG,
    "def again(frame):\n    return again(np.log(frame.income))\nx = again(df)\ny = df.age.fillna(0)": AGE_FILLNA,
    "class Job:\n    def __init__(self, d):\n        self.d = d\n    def go(self):\n"
    "        self.d.age = self.d.age.fillna(0)\nJob(df).go()": AGE_FILLNA,
    "for c in ['age', 'income']:\n    df[c].skew() > 1 and df[c].fillna(0, inplace=True)": {},
    "def f(d):\n    while True:\n        return d.income\n    return d.age\nx = np.log(f(df))": INCOME_LOG,
    "class L:\n    @classmethod\n    def f(cls, d):\n        return np.log(d.income)\nx = L.f(df)": INCOME_LOG,
    # Lists and dictionaries of names
    "c = ['age', 'income']\nc.reverse()\nx = np.log(df[c[0]])": INCOME_LOG,
    "c = ['age', 'income']\nc.sort(reverse=True)\nx = np.log(df[c[0]])": INCOME_LOG,
    "x = np.log(df[sorted(['age', 'income'], reverse=True)[0]])": INCOME_LOG,
    "x = np.log(df[sorted(['age', 'income'], key=mystery)[0]])": {},
    "c = ['age']\nc.clear()\nc.append('income')\nx = np.log(df[c])": INCOME_LOG,
    "c = {'age', 'income'}\nc.difference_update(['age'])\nx = np.log(df[list(c)])": INCOME_LOG,
    "d = {'income': 0}\nd.pop('income')\nd.update(age=0)\ndf = df.fillna(d)": AGE_FILLNA,
    # Column order
    "x = np.log(df.sort_index(axis=1).iloc[:, 3])": INCOME_LOG,
    "x = np.log(df.set_index('income').set_index('age', append=True).reset_index().iloc[:, 0])": INCOME_LOG,
    "x = np.log(df.set_index(['id', 'income']).reset_index('income').iloc[:, 0])": INCOME_LOG,
    "x = np.log(pd.concat([df, pd.read_csv('visits.csv')], join='inner').iloc[:, 1])": INCOME_LOG,
    # Composite estimators
    """
    numbers = Pipeline([("fill", SimpleImputer()), ("scale", MinMaxScaler())])
    both = ColumnTransformer([("n", numbers, ["age", "income"]), ("c", OneHotEncoder(), ["sex"])])
    make_pipeline(both, LogisticRegression()).fit(df, df.label)
    """: {"impute": "age income", "minmax_scaler": "age income", "onehot_encoder": "sex"},
    """
    X = ColumnTransformer([("c", OneHotEncoder(), [4])], remainder="passthrough").fit_transform(df.values)
    X[:, 3:5] = MaxAbsScaler().fit_transform(X[:, 3:5])
    """: {"onehot_encoder": "sex", "maxabs_scaler": "age income"},
    """
    text = make_column_selector(dtype_include=object)
    each = make_column_transformer((OrdinalEncoder(), text), ("drop", ["id"]), remainder=RobustScaler())
    out = each.fit_transform(df)
    """: {"ordinal_encoder": "city sex", "robust_scaler": "age income label"},
    "search = GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {})\n"
    "cross_val_score(search, df[['age']], df.label)": {"standard_scaler": "age"},
    "unused = ColumnTransformer([('n', StandardScaler(), ['age'])])": {},
    """
    class Logger:
        def fit(self, X, y=None):
            return self
        def transform(self, X):
            return np.log(X)
    out = make_pipeline(Logger()).fit_transform(df[["income"]])
    """: INCOME_LOG,
    "d = pd.get_dummies(df.sex, drop_first=True).rename(columns={'male': 'm'})\nx = scale(d[['m']])": {
        "onehot_encoder": "sex",
        "standard_scaler": "sex",
    },
    "c = make_column_selector(dtype_include=object)(df)\nx = OneHotEncoder().fit_transform(df[c])": {
        "onehot_encoder": "city sex"
    },
    # Read options
    "for part in pd.read_csv('people.csv', chunksize=5):\n    x = np.log(part.income)": INCOME_LOG,
    "x = pd.read_csv('marked.csv').dropna()": {},
    "x = pd.read_csv('marked.csv', na_values='?').dropna()": {"drop": "kind size"},
    "x = pd.read_csv('marked.csv').replace('?', np.nan).fillna(0)": {"fillna": "kind size"},
    "x = pd.read_csv('marked.csv')\nx[x == '?'] = None\nx = x.dropna()": {"drop": "kind size"},
    "x = pd.read_csv('untidy.csv')\nx.columns = x.columns.str.replace('[ z]', '')\ny = np.log(x.sie)": {"log": "size"},
    "x = np.log(pd.read_csv('bare.csv', header=None)[1])": {"log": "column_1"},
    "x = np.log(pd.read_csv('bare.csv', names='a b c'.split()).c)": {"log": "column_2"},
    "x = np.log(pd.read_csv('people.csv', index_col=0).iloc[:, 1])": INCOME_LOG,
    "x = pd.read_csv('people.csv', usecols=['id', 'age']).dropna()": {"drop": "age"},
    "x = np.log(pd.read_csv('untidy.csv').drop(columns='Unnamed: 0')[' size '])": {"log": "size"},
    "x = np.log(pd.read_csv('untidy.csv').iloc[:, -2])": {"log": "price"},
    "x = pd.get_dummies(pd.read_csv('untidy.csv'))": {"onehot_encoder": "member price"},
    "x = np.log(np.loadtxt('bare.csv', delimiter=',')[:, 0])": {"log": "column_0"},
    "x = np.log(pd.read_csv('/kaggle/input/x/train.csv')['shade'])": {"log": "shade"},
    "x = np.log(pd.read_csv('train.csv').iloc[:, 0])": {},
    "x = np.log(pd.read_csv('../input/visits.csv')[['price']].iloc[:, 0])": {},
}
