"""Masking of secrets and inline data in the graph."""

import pytest


@pytest.mark.parametrize(
    "code",
    [
        "create_engine('postgresql://ann:hunter2@db/x')",
        "pd.read_csv('https://ann:p@hunter2@host/x.csv')",
        "pd.read_csv('https://host/x.csv?a=1&token=hunter2')",
        "API_KEY = 'hunter2'",
        "password: str = b'hunter2'",
        "user, pwd = 'ann', 'hunter2'",
        "self.db_pass = 'hun' 'ter2'",
        "os.environ['KAGGLE_KEY'] = 'hunter2'",
        "os.environ.setdefault('HF_TOKEN', 'hunter2')",
        "secret = os.getenv('SECRET', 'hunter2')",
        "import psycopg2\npsycopg2.connect(host='db', password='hunter2')",
        "import psycopg2\nword = 'hunter2'\npsycopg2.connect(password=word)\npsycopg2.other(again=word)",
        "import pymysql\npymysql.connect('db', 'ann', 'hunter2')",
        "word = 'hunter2'\nurl = f'mysql://ann:{word}@db'",
        "word = 'hunter2'\nurl = 'mysql://ann:' + word + '@db'",
        "connect('Server=db;Uid=ann;Pwd=hunter2;')",
        "config = {'user': 'ann', 'apiKey': 'hunter2'}",
        'text = \'{"password": "hunter2"}\'',
        "get(url, headers={'Authorization': 'Bearer hunter2'})",
        "import requests\nrequests.get(url, auth=('ann', 'hunter2'))",
        "server.login('ann', 'hunter2')",
        "def open_db(password='hunter2'):\n    pass",
        "if password == 'hunter2':\n    pass",
        "f(1,  # the password is hunter2\n  2)",
        "'''password: hunter2'''",
        "!mysql -phunter2\n%env TOKEN=hunter2\npassword = 'hunter2",
        "x = Client('ghp_hunter2aaaaaaaaaaaaaaaaaaaa')",
        "x = Client('hunter2f8a9c0d1e2b3a4f5e6d7c8b9a')",
        "key = 'hunter2hunter2'",
        "import pymysql\ncfg = {'p': 'hunter2'}\npymysql.connect(password=cfg['p'])",
        "import pymysql\ndef go(p):\n    pymysql.connect(password=p)\ngo('hunter2')",
        "def open_db(user, password):\n    pass\nopen_db('ann', 'hunter2')",
        "import pymysql\nu, p = 'ann', 'hunter2'\npymysql.connect(user=u, password=p)",
        "import pymysql\np: str = 'hunter2'\npymysql.connect(password=p)",
        "self.p = 'hunter2'\ndef go(self):\n    connect(password=self.p)",
        "import pymysql\npymysql.connect(password='hun' + 'ter2')",
        "url = 'mysql://%s:%s@db' % ('ann', 'hunter2')",
        "url = 'mysql://{}:{}@db'.format('ann', 'hunter2')",
        "os.system('mysql -u root -phunter2 db')",
        "import cx_Oracle\ncx_Oracle.connect('scott/hunter2@db:1521/x')",
        "dbpass = 'hunter2'",
        "DB_PASS_PROD = 'hunter2'",
        "password = os.getenv('P', default='hunter2')",
        "password = decrypt('hunter2')",
        "import sqlalchemy\nsqlalchemy.URL.create('mysql', 'ann', 'hunter2', 'db')",
        "import ftplib\nftplib.FTP('host', 'ann', 'hunter2')",
        "driver.find_element_by_id('password').send_keys('hunter2')",
        "parser.add_argument('--password', default='hunter2')",
        "x = 'password:  hunter2'",
        "x = 'postgres://ann@corp:hunter2@db/x'",
        "word = 'hun' 'ter2'\nconnect(password=word)",
        "url = 'mysql://{u}:{w}@db'.format(u='ann', w='hunter2')",
        "class Db:\n    def __init__(self, user, pwd): ...\nDb('ann', 'hunter2')",
        "rows = [" + "('hunter2', 1), " * 40 + "]",
        "text = 'hunter2 " + "x" * 300 + "'",
        "rows = [" + "'hunter2', " * 5000 + "]",
    ],
    ids=lambda code: code[:50],
)
def test_secrets_and_inline_data_are_masked(source, code):
    analysis = source.analyze_cell(code)
    assert "ter2" not in analysis.text + str(analysis.notes)


def test_ordinary_code_is_not_masked(source):
    code = [
        "x = df['PassengerId'].map({'Pass': 1, 'Fail': 0})",
        "key = 'age'",
        "theme = 'ann/dark@1.2.1'",
        "sort_key = 'income'",
        "pass_rate = rate('{}/{}'.format('passed', 'all'), default='none')",
        "token = os.environ['HF_TOKEN']",
        "tokenizer = load('bert-base-uncased', max_tokens=5000)",
        "y = pd.read_csv('https://example.org:8080/WA_Fn-UseC_-Telco-Customer-Churn.csv')",
    ]
    assert sorted(
        text for (cell, _), text in source.analyze_cell("\n".join(code)).statements.items() if cell == 2
    ) == sorted(code)
