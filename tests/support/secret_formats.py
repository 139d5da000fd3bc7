"""Made-up secrets in the formats that services issue, and the places where they turn up."""

import base64
import json
import string
from typing import NamedTuple
from urllib.parse import quote

from tests.support.secrets import ALPHANUMERIC, noise

HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + "234567"
URL_SAFE = ALPHANUMERIC + "-_"
BASE64 = ALPHANUMERIC + "+/"


class Secret(NamedTuple):
    text: str
    """As it would appear, with any label that it needs to be recognised."""
    core: str
    """The part of which nothing may be kept."""


def secrets(seed=0):
    def key(prefix, length, alphabet=ALPHANUMERIC, suffix=""):
        core = noise(length, alphabet, f"{seed} {prefix}")
        return Secret(f"{prefix}{core}{suffix}", core)

    def pem(kind):
        body = noise(64, BASE64, f"{seed} {kind}")
        return Secret(f"-----BEGIN {kind}-----\n{body}\n{body[::-1]}\n-----END {kind}-----", body)

    basic = base64.b64encode(f"app:{noise(11, seed=seed)}".encode()).decode()
    return {
        "OpenAI": key("sk-", 48),
        "OpenAI project": key("sk-proj-", 156, URL_SAFE),
        "Anthropic": key("sk-ant-api03-", 93, URL_SAFE, "AA"),
        "OpenRouter": key("sk-or-v1-", 64, HEX),
        "DeepSeek": key("sk-", 32, HEX),
        "Langfuse": key("sk-lf-1a2b3c4d-", 12, HEX),
        "Groq": key("gsk_", 52),
        "xAI": key("xai-", 80),
        "Perplexity": key("pplx-", 48),
        "Hugging Face": key("hf_", 34, string.ascii_letters),
        "Replicate": key("r8_", 37),
        "NVIDIA": key("nvapi-", 64, URL_SAFE),
        "Tavily": key("tvly-dev-", 32),
        "Pinecone": key("pcsk_4Fq2a_", 60),
        "LangSmith": key("lsv2_pt_", 32, HEX, "_0a1b2c3d4e"),
        "AWS key id": key("AKIA", 16, UPPER),
        "AWS session key id": key("ASIA", 16, UPPER),
        "AWS secret key": key("aws_secret_access_key = ", 40, BASE64),
        "AWS presigned URL": key("https://b.example/k?X-Amz-Signature=", 64, HEX),
        "Bedrock": key("ABSK", 108, BASE64),
        "Google API": key("AIza", 35, URL_SAFE),
        "Google access token": key("ya29.", 120, URL_SAFE),
        "Google client secret": key("GOCSPX-", 28, URL_SAFE),
        "Azure storage": key("AccountName=acme;AccountKey=", 86, BASE64, "==;Protocol=https"),
        "Azure SAS": key("https://b.example/c?sv=2024-01-01&sig=", 43, suffix="%3D"),
        "Azure OpenAI": key("api-key: ", 32, HEX),
        "Microsoft Entra": key("abc8Q~", 34, URL_SAFE),
        "GitHub": key("ghp_", 36),
        "GitHub app": key("ghs_", 36),
        "GitHub fine-grained": key("github_pat_11ABCDEFG0_", 59),
        "GitLab": key("glpat-", 20, URL_SAFE),
        "npm": key("npm_", 36),
        "PyPI": key("pypi-AgEIcHlwaS5vcmc", 70, URL_SAFE),
        "Docker": key("dckr_pat_", 27, URL_SAFE),
        "Slack": key("xoxb-123456789012-1234567890123-", 24),
        "Slack webhook": key("https://hooks.slack.com/services/T01234567/B01234567/", 24),
        "Discord webhook": key("https://discord.com/api/webhooks/123456789012345678/", 68),
        "Telegram": key("123456789:AA", 33, URL_SAFE),
        "Stripe": key("sk_live_", 24),
        "Stripe webhook": key("whsec_", 32),
        "Shopify": key("shpat_", 32, HEX),
        "Twilio": key("SK", 32, HEX),
        "SendGrid": key("SG.aB3dE6gH9jK2mN5pQ8sT1v.", 43, URL_SAFE),
        "Mailgun": key("key-", 32, HEX),
        "Mailchimp": key("", 32, HEX, "-us14"),
        "Databricks": key("dapi", 32, HEX),
        "DigitalOcean": key("dop_v1_", 64, HEX),
        "Notion": key("ntn_", 46),
        "Linear": key("lin_api_", 40),
        "Atlassian": key("ATATT3xFfGF0", 170, URL_SAFE),
        "Vault": key("hvs.", 90, URL_SAFE),
        "Grafana": key("glsa_", 32, suffix="_0a1b2c3d"),
        "age": key("AGE-SECRET-KEY-1", 58, UPPER),
        "JWT": key("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.", 43, URL_SAFE),
        "RSA private key": pem("RSA PRIVATE KEY"),
        "OpenSSH private key": pem("OPENSSH PRIVATE KEY"),
        "PGP private key": pem("PGP PRIVATE KEY BLOCK"),
        "Bearer": key("Bearer ", 24),
        "Basic": Secret(f"Basic {basic}", basic),
        "Authorization header": key("Authorization: Token ", 20),
        "Cookie header": key("Cookie: theme=dark; sid=", 26),
        "Postgres URL": key("postgres://app:", 12, suffix="@db:5432/shop"),
        "Redis URL": key("redis://:", 16, suffix="@cache:6379/0"),
        "Git URL": key("https://", 40, HEX, "@git.example/repo.git"),
        "Query string": key("https://api.example/v1?units=c&api_key=", 12, suffix="&page=2"),
        "Environment file": key("DB_PASSWORD=", 10),
        "YAML": key("client_secret: ", 14),
        "JSON": key('{"user": "app", "password": "', 9, suffix='"}'),
        "Python repr": key("{'access_token': '", 18, suffix="'}"),
        "XML": key("<password>", 10, suffix="</password>"),
        "Command line": key("mysql --password ", 10, suffix=" shop"),
        "curl": key("curl -u app:", 12, suffix=" https://api.example"),
    }


PLACES = {
    "plain text": lambda text: f"Tried {text} and it failed.",
    "JSON": lambda text: json.dumps({"status": 401, "detail": text}),
    "JSON in JSON": lambda text: json.dumps({"body": json.dumps({"log": f"line 1\n{text}"})}),
    "URL": lambda text: f"https://app.example/retry?next={quote(text, safe='')}&page=1",
}


def leaks(secret, recorded):
    """Whether any six characters in a row of the secret were kept."""
    core = secret.core
    return any(core[start : start + 6] in recorded for start in range(len(core) - 5))
