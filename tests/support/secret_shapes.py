"""Shapes in which a password turns up in a tool's output, and harmless ones like them."""

import json
import subprocess


def failed(*command):
    return subprocess.CalledProcessError(1, list(command))


def shapes(s):
    """By kind. Each holds the secret `s`."""
    rows = [["name", "password", "role"], ["app", s, "admin"]]
    names = "SLACK_TOKEN_BOT TOKEN_GITHUB TF_TOKEN_app_terraform_io DBPASS SSHPASS GH_PAT MYSQL_PWD"
    return {
        "labels": [
            *[f"{name}={s}" for name in names.split()],
            *[{name: s} for name in names.split()],
            f'password{" " * 40}= "{s}"\nport = 1',
            f'  ~ password = "old" -> "{s}"',
            f"password: old => {s}",
            f"Changed the password from {s} to an0ther1",
            f"Changed the password from an0ther1 to {s}.",
            f"DB_PASSWORD=correct horse {s}",
            f"password for app: {s}",
            f"Password for user postgres: {s}",
            f"API key (prod): {s}",
            f"Your new API key is:\n\n{s}\n",
            f"Hi, my password is {s}, can you help?",
            f"The wifi password for the guest network is {s}.",
            f"Use {s} as your password",
            f"\x1b[1;32mpassword\x1b[39;49;00m\x1b[37m \x1b[0m= \x1b[33m{s}\x1b[0m",
            f"Password.........: {s}",
            f"requirepass {s}",
            f"password    {s}",
            f'password = os.environ.get("DB_PASSWORD", "{s}")',
            f'password = SecretStr("{s}")',
            f"define('DB_PASSWORD', '{s}');",
        ],
        "languages": [
            *[
                f"{label}: {s}"
                for label in ("Passwort", "Kennwort", "Senha", "Contraseña", "Пароль")
            ],
            *[
                f"{label}\uff1a{s}"
                for label in ("password", "密码", "パスワード", "비밀번호", "API密钥")
            ],
            f"Mot de passe\xa0: «{s}»",
            f"我的密码是{s}\uff0c请保密",
            f"Mein Passwort lautet {s}",
            {"密码": s},
            {"contraseña": s},
        ],
        "tables": [
            f"name,password,role\nada,x,user\napp,{s},admin\n",
            f'"name";"api key"\r\n"a;b";"{s}"\r\n',
            f"name\ttoken\napp\t{s}",
            f"| name | password |\n|---|---|\n| app | {s} |",
            f" name | password \n------+----------\n app  | {s}\n(1 row)",
            f" password \n----------\n {s}\n(1 row)",
            f"+---+---+\n| user | pwd |\n+---+---+\n| app | {s} |\n+---+---+",
            f"┃ name ┃ secret ┃\n┡━━━━━━╇━━━━━━━━┩\n│ app  │ {s} │",
            f"NAME   TOKEN              AGE\napp    {s}   3d",
            f"<table><tr><th>User</th><th>Password</th></tr><tr><td>app</td><td>{s}</td></tr>",
            f"<TR><TH>id</TH>\n<TH>pwd</TH>\n</TR>\n<TR><TD>1</TD>\n<TD>{s}</TD>\n</TR>",
            f"CREATE TABLE u(id integer,password text);\nINSERT INTO u VALUES(1,'{s}');",
            f"<tr><td>Password</td><td>{s}</td></tr>",
            f"| password | {s} |",
            json.dumps({"out": f"name,password\napp,{s}\n"}),
            rows,
            json.dumps(rows),
            {"rows": rows[1:], "columns": rows[0]},
            json.dumps({"columns": rows[0], "rows": rows[1:]}),
            {"description": [(name, None) for name in rows[0]], "rows": [tuple(rows[1])]},
        ],
        "neighbours": [
            {"field": "password", "value": s},
            {"selector": "#password", "text": s},
            {"setting": "api_key", "old": s, "new": s[::-1]},
            [{"type": "string_too_short", "loc": ("db", "password"), "input": s}],
            json.dumps({"name": "password", "type": "string", "value": s}),
            ["CONFIG", "SET", "requirepass", s],
            [("db", "password", s)],
            f'config.set("db", "password", "{s}")',
            f'<input type="password" name="pw" value="{s}">',
            f'<property name="password">{s}</property>',
            f"<key>Password</key><string>{s}</string>",
            f"INSERT INTO users (name, password) VALUES ('a', 'x'), ('b', '{s}');",
            f"INSERT INTO settings VALUES ('smtp_password', '{s}')",
            f"db:5432:shop:app:{s}",
            f"*:*:*:app:{s}\n",
            f"machine h password {s} login app",
            json.dumps([{"value": "eu", "name": "region"}, {"value": s, "name": "password"}]),
            json.dumps({"Value": s, "Type": "Text", "Version": 2, "Name": "API_KEY"}, indent=2),
            json.dumps({"body": json.dumps({"value": s, "key": "client_secret"})}),
            repr({"value": s, "field": "token"}),
            f'<input value="{s}" type="password">',
            f"<key>ApiToken</key>\n    <string>{s}</string>",
            f"<param>\n <name>db.password</name>\n <value>{s}</value>\n</param>",
            f"account%5Bapi_key%5D={s}&commit=Save",
            f'server.login(sender, "{s}")',
            f"jdbc:oracle:thin:scott/{s}@db:1521/shop",
            f"she used {s} as my password and got in",
        ],
        "commands": [
            ["curl", "-u", f"app:{s}"],
            ["mysql", "-uroot", f"-p{s}"],
            ["redis-cli", "-a", f"two {s}"],
            failed("curl", "-u", f"app:{s}"),
            failed("sshpass", "-p", s),
            failed("mysql", f"-p{s}", "shop"),
            f"ldapsearch -x -w {s} -b dc=x",
            f"sqlcmd -U sa -P '{s}'",
            f"aws configure set aws_secret_access_key {s}",
        ],
        "errors": [
            ValueError(f"1 validation error\npassword\n  Too short [type=x, input_value='{s}']"),
            f"DETAIL:  Key (tenant, api_key)=(7, {s}) already exists.",
            f"DETAIL:  Failing row contains (1, app, {s}, null).",
            f"Duplicate entry '{s}' for key 'users.api_key'",
            f"[SQL: INSERT INTO u (a, password) VALUES (?, ?)]\n[parameters: ('app', '{s}')]",
            f"'{s}' is not a valid token",
        ],
        "chunks": [
            iter(["password=", s]),
            iter(["pass", "word: ", s[:7], s[7:], " ok"]),
            iter(["name,password", f"app,{s}"]),
            iter(rows),
            iter([*"." * 18, "use sk-", s, s]),
        ],
    }


HARMLESS = [
    "token = next(tokens)",
    '[{"value": "eu-west", "name": "region"}, {"name": "password", "required": true}]',
    '{"value": "${DB_PASSWORD}", "name": "password"}',
    "<dt>password</dt><dd>What the user signs in with</dd>",
    "usage: deploy [--api-key API_KEY] --secret SECRET",
    '"next-auth": "~4.24.5", "csrf-token": "^1.0.3"',
    "query Me($token: String!)",
    "self.api_key = api_key",
    "client = Client(api_key=api_key, token=self._token)",
    'password = os.environ["DB_PASSWORD"]',
    "def login(user: str, password: str | None = None, token: Token = None):",
    "    password: The password to log in with.",
    "password: ${DB_PASSWORD}",
    "SELECT * FROM t WHERE token = $1 AND password = %s",
    "http://auth:8080/verify",
    "arn:aws:secretsmanager:eu-west-1:123:secret:prod/db",
    "Enter your password to sign in to Office365 now.",
    "My password is expired. The token is valid for 3600s and uses SHA256.",
    "TOKEN_LIMIT=4096 PASSWORD_MIN_LENGTH=12 BYPASS=on",
    "All 12 tests pass in test_v2beta3",
    "| column | type |\n|---|---|\n| password | varchar(255) |\n| email | text |",
    "token,count\nhello,3\nworld,2",
    "docker run -p 8080:80 -u 1000:1000 app; mkdir -p build",
    "order 4111111111111112 at 1700000000000000, ratio 0.4111111111111111",
    {"authorization_duration_ms": 12.5, "tokens": ["a", "b"], "token_limit": "4k"},
    {"order_id": 4111111111111111},
]
