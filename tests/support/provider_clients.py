"""Real SDK clients for a loopback address, with every look-up of credentials turned off."""

import functools
import ssl

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is most of a test's time
_AWS = {"aws_access_key": "testing", "aws_secret_key": "testing", "aws_region": "us-east-1"}
_OPTIONS = {
    "AzureOpenAI": {"api_key": "x", "api_version": "2025-04-01-preview"},
    "AnthropicBedrock": _AWS,
    "AnthropicVertex": {"region": "us-east5", "project_id": "p", "access_token": "x"},
}


def stainless(name, url, asynchronous=False, **options):
    """`name` is a client class of the openai or the anthropic package."""
    package, prefix = (
        __import__("openai" if "OpenAI" in name else "anthropic"),
        "Async" * asynchronous,
    )
    http = getattr(package, f"Default{prefix}HttpxClient")(verify=NO_CERTIFICATES)
    defaults = {"base_url": url, "max_retries": 0, "http_client": http}
    return getattr(package, prefix + name)(
        **defaults | _OPTIONS.get(name, {"api_key": "x"}) | options
    )


def gemini(url, vertex=False, api_key="x", **http_options):
    from google import genai
    from google.oauth2.credentials import Credentials

    quick = {"verify": NO_CERTIFICATES}
    http = {
        "base_url": url,
        "client_args": quick,
        "async_client_args": quick | {"ssl": NO_CERTIFICATES},
    }
    if not vertex:
        return genai.Client(vertexai=False, api_key=api_key, http_options=http | http_options)
    account = {"project": "p", "location": "us-central1", "credentials": Credentials("x")}
    return genai.Client(vertexai=True, **account, http_options=http | http_options)


@functools.cache
def _aws_session():
    import boto3

    return boto3.Session("testing", "testing", region_name="us-east-1")


def bedrock(url, attempts=1, service="bedrock-runtime"):
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": attempts, "mode": "standard"})
    return _aws_session().client(service, endpoint_url=url, config=config)


def ollama(url, asynchronous=False, **options):
    import ollama

    client = ollama.AsyncClient if asynchronous else ollama.Client
    return client(url, verify=NO_CERTIFICATES, **options)
