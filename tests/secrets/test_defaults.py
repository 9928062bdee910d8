"""What `redact: true` takes out of the files and outputs that tools give, and what it leaves.

In the tables, each secret stands between « and ».
"""

import base64
import json
import random
import re

import pytest

from mcpguard import Call
from mcpguard._secrets.redactor import Redactor

R = "[redacted]"
DEFAULTS = Redactor()
# Put together here, so that no scanner takes this file for a leak.
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
ONE, TWO, LAST = base64.encodebytes(random.Random(0).randbytes(130)).decode().split()

SETTINGS = [
    "DB_PASSWORD=«x»",
    "DB_PASS=«p@ss;w(o)rd,#1»\nDB_PORT=5432\r\nSLACK_TOKEN=«abc»\r\n",
    'export API_KEY=\'«a b»\'  # staging\nSECRET_KEY_BASE="«a\\"b»"',
    "# OLD_PASSWORD=«changeme»\nPASSWORD=\nNEXT=1",
    "PASSPHRASE=«correct horse battery»\nDB_PASSWORD=«k9(Zq!x)»\nA=1",
    "PGPASSWORD=«x» psql -h db",
    "     3\tDB_PASSWORD=«a,b»\n.env:4:API_KEY=«a;b»\n+JWT_SECRET=«a)b»",
    "ADMIN_PASSWORD=«$2b$12$abcdefgh/ijk»\nAPP_KEY=«base64:abc/def=»",
    "DB_PASSWORD=«!@#$%^&*»\nMAIL_KEY=«key-0a1b2c3d4e5f6a7b»\nSORT_KEY=created_at",
    "password: ${DB_PASSWORD:-«x»}\ntoken: ${TOKEN:?unset}",
    "requirepass «x»\nport 6379",
    "password: «x»",
    "db:\n  user: ann\n  password: «mysecretpassword» # for now\n  port: 5432",
    "password: «correct horse battery staple»\nport: 1",
    "password: «123456»\ntoken: «abc»\n'api_key': «abc»",
    "password: '«it''s»'\nport: 1",
    "ssh_key: |\n  «one\n  two»\nport: 1",
    "db: {user: ann, password: «x», port: 1}",
    "environment:\n  - POSTGRES_PASSWORD=«postgres»\n  - POSTGRES_DB=app",
    "environment:\n  MYSQL_ROOT_PASSWORD: «password»\n  MYSQL_USER: ann",
    "[client]\nuser = ann\npassword = «supersecret»\nhost=db\naws_secret_access_key=«a/b+c»",
    "spring.datasource.password=«secret»\nspring.datasource.username=sa",
    "//registry.example.com/:_authToken=«abc»",
    "machine example.com\n  login ann\n  password «x»\n",
    "<server><password>«x»</password></server>",
    '<add key="DbPassword" value="«x»"/><add key="Host" value="db"/>',
    "Server=db;User Id=ann;Password=«x»;Encrypt=true",
    "AccountName=a;AccountKey=«ab/c+d==»;EndpointSuffix=example.com",
    "host=db password=«x» dbname=app",
    "a:\n  password: &pw «x»\n  secret: !!str «y»\n  api_key: &k !!str '«z»'\nb: 1",
    'db:\n  password:\n    «x»\n  secret: # for now\n\n    "«y»"\n  host: db',
    "password: &pw\n  «x»\nhost: db",
    "api_keys:\n  - «x»\n  # the old one\n  - '«y»'\nhosts:\n  - db",
    "passwords:\n- «x»\n- «y»\nhosts:\n- db",
    "db_password:\n  sensitive: true\n  value: «x»\nhost:\n  value: db",
    "     9\tpassword: |\n    10\t  «x»\n    11\thost: db",
    "a.yml:9:password:\na.yml-10-  «x»\na.yml-11-host: db",
    "+password: |\n+  «x»\n+host: db",
    " password:\n+  «x»\n host: db",
    "+api_keys:\n+  - «x»\n+hosts:\n+  - db",
    "1\tdata:\n2\t  a: «eA==»\n3\tkind: Secret",
    '<password encrypted="false">«x»</password><password value="«y»"/>',
    f'<wsse:Password Type="{"a" * 200}">«x»</wsse:Password>\n<wsse:Nonce>a</wsse:Nonce>',
    "<password><![CDATA[«a<b»]]></password>",
    "<password>\n  «x»\n</password>",
    "<privateKey>\n  «one\n  two»\n</privateKey>",
    '<credentials password="«x»">«y»</credentials>',
    "FROM debian\nENV DB_PASSWORD «x»\nENV DB_HOST db",
    "**Password:** «x»\n- **API_KEY**: `«hunter2»`\n**User:** ann",
    "USER: ann\nPASS: «swordfish»",
]
CODE = [
    'password = "«x»"',
    "Db(user='ann', password='«x»', port=1)",
    "Db(user=ann, password=«hunter2», port=1)",
    'def connect(password: str = "«x»"):\n    return 1',
    "const db = { password: '«x»', port: 1 };",
    "User(name=ann, password=«swordfish»)",
    "[('Authorization', '«Basic x»'), ('Accept', '*/*')]",
    'os.getenv("DB_PASSWORD", "«x»")',
    "CREATE USER ann WITH PASSWORD '«x»';",
    'apiKey := "«x»"',
    "['password' => '«x»']",
    'os.environ["API_KEY"] = "«x»"',
    'def f():\n    token = "«a1b2c3d4»"\n    return token',
    'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n'
    '    connect(host, password="«x»")\nOperationalError: no dsn "host=db password=«x» port=1"',
]
COMMANDS = [
    "https://example.com/a?api_key=«x»&page=2#top",
    "GET /a?b=1&access_token=«x» HTTP/1.1",
    "password=«x»&user=ann",
    "Authorization: «Basic x»",
    "> Host: example.com\r\n> Authorization: «Basic YW5uOng=»\r\n> X-Api-Key: «x»\r\n> Accept: */*",
    "> Cookie: «a=1; b=2»\n< Set-Cookie: «id=3; Path=/»; HttpOnly\n",
    'Authorization: «Digest username="ann", response="abc"»\nAccept: */*',
    "curl -H 'Authorization: «token abc»' -u ann:«x» https://example.com",
    "mysql --user=ann --password=«x» app; login --password «x» --verbose",
    'docker run -e DB_PASSWORD=«x» -e "API_KEY=«y»" image',
    "12:00:01 app started with DB_PASSWORD=«ab)c» (from the file)",
    "user:ann password:«hunter2»",
    "login failed, password: «hunter2» user: ann",
    "postgres://app:«x»@db",
    "redis://:«p@ss&#1»@db:6379/0, or write to ann@example.com",
    "postgres://app:«12#x»@db redis://:«#1?»@db",
    "db.example.com:5432:app:ann:«x»\n*:*:*:bob:«y:z»\n",
    f"url: https://hooks.slack.com/services/T01/B02/«{'a1' * 12}»",
    f"Post to https://discord.com/api/webhooks/123/«{'a1' * 30}»?wait=true",
    "mysql --password=«top.secret» db; docker run -e DB_PASSWORD=«Top.Secret1» image",
    "const password = `«hunter2»`;",
    "Your password is «hunter2». The password for ann is now '«a1b2c3»'",
    "amqp://app:«ab/cd+e=»@mq/vhost",
    "origin\thttps://ann:«x»@example.com/a.git (fetch)",
    f"origin\thttps://«{'a1' * 20}»@example.com/a.git (push)",
    "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=«x»\n",
    '\x1b[34;1m"password"\x1b[0m: \x1b[32m"«x»"\x1b[0m',
    "\x1b[32mpassword\x1b[0m: «a\x1b[1mb»\x1b[0m",
    "root:«p@ss»@tcp(db:3306)/app",
    "mysql -uroot -p«x» app; mysqldump -p'«a b»' app",
    "sshpass -p «x» ssh db; redis-cli -h db -a «y»; docker login -u ann -p «z»",
    "secrets/db_password:1:«hunter2»",
    f"Use «Bearer {'a1' * 15}».",
]
RECORDS = [
    '{"columns": ["id", "password"], "rows": [[1, "«x»"], [2, null], [3, "«y»"]]}',
    '{"table": [["user", "password"], ["ann", "«hunter2»"]]}',
    '{"SLACK_TOKEN": "«x»", "nextPageToken": "y"}',
    '{"Env": ["PATH=/bin", "DB_PASSWORD=«a,b»", "DATABASE_URL=mysql://app:«x»@db/app"]}',
    '{"Cmd": ["--password", "«x»", "--user", "ann", "--token", "-v", "--api-key=«y»"]}',
    '{"headers": {"Authorization": ["«Basic x»"], "Accept": ["*/*"]}}',
    '{"auths": {"example.com": {"auth": "«YW5uOng=»"}}}',
    '{"headers": [["Authorization", "«Bearer x»"], ["x-api-key", "«abc123»"], ["Age", "123456"]]}',
    '{"db_password": {"sensitive": true, "type": ["list", "string"], "value": ["«x»"]}}',
    '{"password": {"token": "«x»", "value": "«y»"}, "secret": {"a": {"value": "b"}}}',
    "{name: DB_PASSWORD, value: «x»}",
    '[{"name": "DB_PASSWORD", "value": "«x»"}, {"name": "HOST", "value": "db"}]',
    '[{"value": "db", "name": "HOST"}, {"value": "«x»", "name": "API_KEY"}]',
    '{"Name": "/prod/db/password", "Type": "SecureString", "Value": "«x»"}',
    "env:\n- name: DB_PASSWORD\n  value: «x»\n- name: API_KEY\n  valueFrom: {}\n"
    "- name: HOST\n  value: db",
    "apiVersion: v1\ndata:\n  tls.key: «eA==»\n  url: «eQ==»\nkind: Secret\nmetadata:\n  name: db",
    "kind: Secret\nstringData:\n  a: |\n    «b: c»\n---\nkind: ConfigMap\ndata:\n  a: b",
    "- data:\n    a: «b»\n  kind: Secret\n- data:\n    a: b\n  kind: ConfigMap",
    '{"data": {"a": "«eA==»"}, "kind": "Secret", "metadata": {"name": "db"}}',
    "user:\n  client-key-data: «LS0tLS1C»\n  token: «abc.def»",
]
TABLES = [
    "user,password,host\nann,«x»,db\nbob,«y z»,db\ncy,,db\n\nDone, and, so on",
    'id;"API key"\r\n1;"«a;""b»"\r\n2\t;«y»\r\n',
    'note,password\n"two\nlines",«x»\ntoo,many,cells\nc,«y»',
    "\ufeffuser,password\nann,«!@#$%^»",
    "#,password,2fa\n1,«x»,on\n" + '{"a":1,"b":2,"c":3}',
    "|user|password|\n|:-:|-|\n|ann|«x»|",
    " id | password | name\n----+----------+-----\n  1 | «x|y»      | ann",
    "┌────┬──────────┐\n│ id │ password │\n"
    "├────┼──────────┤\n│ 1  │ «x»        │\n└────┴──────────┘",
    "user, password\nann, «hunter2»",
    "NAME   PASSWORD   AGE\nann    «hunter2»    3d\nbob    «a1b2c3»     4d",
    "  user  password\n0  ann   «hunter2»",
    "user  password\n----  --------\nann   «x»      \nbob   «y»",
    "-[ RECORD 1 ]---\nuser     | ann\npassword | «x»\nhost     | db",
    "INSERT INTO users (id, `password`, at) VALUES (1, '«it''s»', NOW()),\n(2, '«y»', NULL);",
    "[('user', 'password'), ('ann', '«hunter2»')]",
    ",user,password\n0,ann,«x»",
    "id\tpassword_hash\tname\n1\t«$2b$12$abc»\tAnn Lee",
    "     1\tuser,token\n     2\tann,«a1b2c3d4»",
    "id|password\n1|«x»",
    "| User | **Password** |\n|:--|---|\n| a \\| b | «x» |\n| bob | - |\n\n| a | b |",
    " id | password \n----+----------\n  1 | «x»\n  2 | NULL\n(2 rows)",
    "+----+--------+\n| id | secret |\n+----+--------+\n|  1 | «x»      |\n+----+--------+\n1 row",
]
KEYS = [
    f"a\n«{BEGIN}\n{ONE}\n{TWO}\n{LAST}\n{END}»\nb",
    f"«{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{ONE}\n{LAST}\n{END}»\n",
    f"{BEGIN}\n«{ONE}»\n«{TWO}»\n(the output is cut here)\nand the rest stays",
    f"{BEGIN}\n«{ONE}»\n«{TWO[:21]}»... (cut)\nand the rest stays",
    f"1\t{BEGIN}\n2\t«{ONE}»\n3\t«{TWO}»\n4\t«{LAST}»\n5\t{END}\n6\tmore",
    f"{BEGIN} «{ONE}» «{TWO}» «{LAST}» {END}",
    f'x = ("{BEGIN}\\n"\n  "«{ONE}»\\n"\n  "«{LAST}»\\n"\n  "{END}")\nprint(x)',
    f"The file ends so:\n«{TWO}»\n«{LAST}»\n{END}\nand the rest stays",
]
HARMLESS = [
    f'if line.startswith("{BEGIN}"):\n    return True\n',
    f'FIRST = "{BEGIN}"\nLAST = "{END}"\nprint(FIRST)',
    f'EDGES = ["{BEGIN}", "{END}"]',
    f"A key starts with {BEGIN} and ends with {END}",
    f"A key ends with {END}, and starts with {BEGIN}",
    f"It starts with\n\n    {BEGIN}\n\nand goes on for some lines.",
    'type={hidden ? "password" : "text"}',
    'const type = hidden\n  ? "password"\n  : "text";',
    'switch (a) { case "password": "a"; }',
    '{"cookie": "^0.7.1", "jsonwebtoken": "9.0.2", "credentials": "same-origin"}',
    "Bearer authentication/authorization",
    "Authorization: Basic authentication is not supported",
    "password: str",
    "password: SecretStr\napi_key: str | None = None\ntoken: Optional[str]",
    "interface Login { password: string; token?: string }",
    "password = read_password()",
    'FIELDS = ["user", "password", "email"]\nPASSWORD=os.getenv("PASSWORD")',
    """["SET PASSWORD '", "a", "'"]""",
    "password = user.password",
    "last_token: Token | None = None",
    "enum {\n  BAD_COOKIE = 10003,\n  USE_SECRET=5,\n};",
    'password = os.environ["PASSWORD"]\ntoken = self.token',
    "def login(user, password):\n    secret = password\n    connect(password=password, token=t)",
    "connect(user=user, password=pw)",
    "def connect(host,\n            credentials=None, secure=None):",
    'def copy(self) -> "Token":\n    """Make a copy."""',
    "const db = { password: pw, apiKey: options.apiKey };",
    'password = input("Password: ")\nname = input("Name: ")',
    'url = base + "?token=" + token + "&a=b"',
    'if password == "x" or token != "y":',
    'def lex():\n    token = "keyword"\n    return token',
    'PASSWORD = "password"\nACCESS_TOKEN = "access_token"\nAPI_KEY = "SERVICE_API_KEY"',
    "Args:\n    password: The password of the user.\n    token: Optional.",
    '{"password": "Enter your password here", "password_policy": "strict"}',
    "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=$API_KEY\nTOKEN=$(cat token)\nSECRET=<your secret>",
    "password: '{{ vault_password }}'\ntoken: ${{ secrets.TOKEN }}\nsecret: null",
    "Authorization: Bearer <token>\nAuthorization: Bearer ${TOKEN}\npassword: ********",
    "PWD=/home/ann\nOLDPWD=/\nSSH_KEY=~/.ssh/id_rsa\nPASSWORD_FILE=/run/secrets/db",
    "max_tokens: 100\npage_token=abc123\n?nextToken=abc123\nbypass: x\npassword_min_length=8",
    "postgres://app:${PASSWORD}@db https://example.com:8080/@ann git@example.com:a/b.git",
    "postgres://db:5432?user=ann@corp https://example.com:8080#to=ann@corp",
    "root:*:19000:0:99999:7:::\nann:x:1000:1000:Ann:/home/ann:/bin/sh\nfe80:5432:0:0:0:0:0:1",
    "| Name | Type |\n|---|---|\n| password | str |\n| user | str |",
    "| Token | Meaning |\n|---|---|\n| plus | Adds |",
    "connect(\n    user, password, host,\n    port, name, mode,\n)",
    "user,password,\nport,name,",
    "| Type | Condition to pass |\n|---|---|\n| text | Exact match |",
    "cat secrets|base64\ncat notes|less\n\nimport os,secrets\nimport sys,json",
    "id,has_password\n1,t\n2,f",
    "app.log:5432:INFO:root:Started server",
    "http://localhost:3000?filter[email]=ann@example.com http://localhost:3000#ann@example.com",
    "#define AUTH_ACTIVE_KEY\t24\n#define AUTH_DELETE_KEY\t25",
    "PASSWORD=`cat file1`\nconst token = `a1${b}`\nThe password is too short for 2 users.",
    "INSERT INTO users (name, password) VALUES (?, ?); INSERT INTO a (password) VALUES ('%s')",
    "[('a', 'b'), ('password', 'secret'), ('server', 'server1')]",
    "Name     Meaning\n-------  -------\nsecret   The key\n-------  -------\ntimeout  Seconds",
    "[('password', 'secret'), ('server', 'server1')]",
    "------- -------\nsecret   The key\n------- -------\ntimeout  Seconds",
    "token | None\nname | None",
    '<input type="password" name="password" accesskey="p">',
    "arn:aws:secretsmanager:eu-west-1:1:secret:prod-db-a1B2c3",
    "The password is wrong. Reset your password: it takes a minute.",
    "secretKeyRef:\n  name: db-secret\n  key: password\nsecretName: tls",
    "PASS: test_login\nPASS: tests/a1.sh\n--- PASS: TestLogin2 (0.00s)",
    "src/auth:12:import x",
    "<details>\nRun login <password> first.\nThen wait.\n</details>",
    "secrets:\n  - db_password\n  - site_certificate\nimagePullSecrets:\n  - name: registry1",
    "password: !Ref DbPassword\nsecret: *shared",
    "password:\n  type: string\ntoken:\nhost: db",
    "password:\n    The password of the user.",
    '[["user", "password"], ["password", "email"], ["password", "password2"]]',
    "mysql -u root -p app; docker run --name mysql -p3306:3306 a; find /var/lib/mysql -print",
    'mysql -p$PASSWORD; mysql -p"${PASSWORD}"; Sprintf("%s:%s@tcp(%s)/app")',
    "**password**: `str`\n**Password:** the one that you chose",
    '<xs:element name="password" type="xs:string"/><password policy="strict"/>',
]


ROWS = SETTINGS + CODE + COMMANDS + RECORDS + TABLES + HARMLESS


def plain_and_redacted(marked):
    return re.sub("[«»]", "", marked), re.sub("«[^»]*»", R, marked)


@pytest.mark.parametrize("marked", ROWS + KEYS)
def test_the_secret_is_replaced_and_nothing_else(marked):
    text, expected = plain_and_redacted(marked)
    assert DEFAULTS.text(text) == expected
    assert DEFAULTS.text(expected) == expected
    assert DEFAULTS.text(json.dumps({"output": text})) == json.dumps({"output": expected})


@pytest.mark.parametrize("marked", [row for row in RECORDS if re.match(r'\[?{"', row)])
def test_data_is_redacted_as_its_text_is(marked):
    data, expected = map(json.loads, plain_and_redacted(marked))
    assert DEFAULTS.data(data) == expected


def test_a_number_is_a_secret_only_as_a_password_or_a_pin():
    data = {"password": 123456, "pin": 1234, "has_password": 1, "time_to_token": 1234}
    expected = data | {"password": R, "pin": R}
    assert DEFAULTS.data(data) == expected
    assert DEFAULTS.text(json.dumps(data)) == json.dumps(expected)


def test_a_secret_is_found_wherever_it_lies_in_a_long_text():
    for length in range(0, 1100, 7):
        marked = "a " * (length // 2) + "\nDB_PASSWORD=«" + "z" * length + "y»\n" + "b " * 600
        text, expected = plain_and_redacted(marked)
        assert DEFAULTS.text(text) == expected


@pytest.mark.parametrize(
    "marked",
    [
        "ssn: «x»",
        "name: Ann\nSSN: «078 05 1120» # checked\nage: 1",
        "ssn:\n  «area: 78\n  group: 5»\nage: 1",
        "Person(ssn='«x»', age=1) Person(ssn=«None», age=1) Person(ssn=«[1, 2]»)",
        "?ssn=«x»&age=1 --ssn «x» user.ssn = «x»",
        "<ssn>«x»</ssn> {name: ssn, value: «x»}",
        "name,SSN,Date of birth,password\nAnn,«078-05-1120»,«1 May 1990»,x",
        "INSERT INTO a (name, ssn) VALUES ('Ann', '«078»')",
        "Date of birth: «1 May 1990»\nssn2: x\nmy_ssn: x\npassword: x",
    ],
)
def test_any_value_under_a_listed_key_is_replaced(marked):
    text, expected = plain_and_redacted(marked)
    redactor = Redactor(keys=["ssn", "date of birth"], defaults=False)
    assert redactor.text(text) == redactor.text(expected) == expected


SECRET_NAMES = """credentials connection_string ssh_key DB_PASS SLACK_TOKEN cipassword X-Api-Key jwt
    SENTRY_DSN password2 password_hash DB_PASSWORD_PROD SecretString smtpPass otp api_keys
    PassWord"""
OTHER_NAMES = """nextPageToken next_token NextContinuationToken progressToken eos_token max_tokens
    secret_name password_file author bypass key"""


@pytest.mark.parametrize("name", SECRET_NAMES.split() + OTHER_NAMES.split())
def test_the_model_and_the_approver_are_kept_from_the_same_names(name):
    is_shown = name in OTHER_NAMES.split()
    assert ("hunter2" in str(DEFAULTS.data({name: "hunter2"}))) == is_shown
    assert ("hunter2" in DEFAULTS.text(f"{name}=hunter2")) == is_shown
    assert ("hunter2" in str(Call("t", {name: "hunter2"}, "ann"))) == is_shown


@pytest.mark.parametrize("seed", range(4))
def test_json_stays_valid_whatever_its_strings_hold(seed):
    chance = random.Random(seed)
    rows = [re.sub("[«»]", "", row) for row in ROWS]
    # A scrap that ends where a private key starts is withheld, as a piece of that key.
    rows = [row for row in rows if "PRIVATE KEY" not in row]

    def scrap():
        row = chance.choice(rows)
        return row[chance.randrange(len(row)) :][: chance.randrange(80)]

    for _ in range(150):
        data = {"a": [scrap() + scrap(), scrap()], "b": scrap()}
        assert json.loads(DEFAULTS.text(json.dumps(data))) == DEFAULTS.data(data), data


@pytest.mark.parametrize("piece", ["eyJaaaaaaaa-AKIA" + "A1" * 8 + "-", "://a:", BEGIN + "\\n"])
def test_a_long_run_of_beginnings_finishes(piece):
    assert len(DEFAULTS.text(piece * 30_000)) > 30_000


@pytest.mark.parametrize(
    "piece",
    [
        '"password":{"a":',
        "<password><![CDATA[",
        '<pin a="',
        'a,pin\n"',
        "(a,pin),('",
        "[pin,",
        " " * 300 + "password:\n",
    ],
)
def test_a_long_run_of_values_that_never_end_finishes(piece):
    assert len(DEFAULTS.text(piece * 5000)) > 5000


def test_a_long_sentence_is_no_heading():
    text = "| " + "a_" * 20_000 + "password | b |\n|---|---|\n" + "| x | y |\n" * 20_000
    assert DEFAULTS.text(text) is text
