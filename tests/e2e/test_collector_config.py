"""The files in collector-config/, checked by the programs that read them."""

import json
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from tests.e2e import servers
from tests.e2e.servers import COLLECTOR_CONFIG, CONFIG_DIR, TAIL_SAMPLING_CONFIG


def run(program: str, *args: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
    command = [servers.binary(program), *args]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


def validate(program: str, *configs: Path, **env: str) -> subprocess.CompletedProcess[str]:
    return run(program, "validate", *(f"--config={path}" for path in configs), **env)


def compose_services(*files: str) -> dict[str, Any]:
    options = [f"--file={CONFIG_DIR / name}" for name in files]
    result = run("docker-compose", *options, "config", "--format=json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def mounts(service: dict[str, Any]) -> dict[str, Path]:
    """The host file behind each path in the container."""
    volumes = service["volumes"]
    return {each["target"]: Path(each["source"]) for each in volumes if each["type"] == "bind"}


@pytest.fixture(
    scope="module",
    params=[["compose.yaml"], ["compose.yaml", "compose.tail-sampling.yaml"]],
    ids=["default", "tail-sampling"],
)
def services(request: pytest.FixtureRequest) -> dict[str, Any]:
    return compose_services(*request.param)


@pytest.mark.parametrize(
    "configs",
    [[COLLECTOR_CONFIG], [COLLECTOR_CONFIG, TAIL_SAMPLING_CONFIG]],
    ids=["default", "tail-sampling"],
)
def test_collector_accepts_the_config_with_no_variable_set(configs):
    result = validate("otelcol", *configs)
    assert result.returncode == 0, result.stderr


def test_validation_reaches_the_sampling_policies():
    result = validate("otelcol", COLLECTOR_CONFIG, TAIL_SAMPLING_CONFIG, SAMPLING_SLOW_MS="soon")
    assert result.returncode != 0
    assert "threshold_ms" in result.stderr


@pytest.mark.parametrize(("name", "program"), [("collector", "otelcol"), ("jaeger", "jaeger")])
def test_configs_are_valid_as_compose_passes_them(services, name, program):
    service = services[name]
    configs = [mounts(service)[option.removeprefix("--config=")] for option in service["command"]]
    env = {key: value for key, value in service["environment"].items() if value is not None}

    result = validate(program, *configs, **env)

    assert result.returncode == 0, result.stderr
    # A misspelt variable would be ignored, and leave a port out of the other containers' reach.
    read = re.findall(r"\$\{env:(\w+)", "".join(path.read_text() for path in configs))
    assert {key for key in service["environment"] if not key.startswith("OTEL_")} <= set(read)


def test_compose_mounts_exactly_the_shipped_files():
    # Compose itself accepts a missing file, and Docker then mounts an empty directory.
    services = compose_services("compose.yaml", "compose.tail-sampling.yaml")
    mounted = {path for service in services.values() for path in mounts(service).values()}
    shipped = {*CONFIG_DIR.rglob("*.yaml"), *CONFIG_DIR.rglob("*.json")}
    assert mounted == shipped - set(CONFIG_DIR.glob("compose*.yaml"))


def test_compose_publishes_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_compose_pins_every_image(services):
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])


def test_compose_runs_the_collector_release_that_is_tested(services):
    version = services["collector"]["image"].rpartition(":")[2]
    assert version in run("otelcol", "--version").stdout.split()


def test_dashboard_uses_the_provisioned_data_sources():
    dashboard = json.loads((CONFIG_DIR / "grafana/runspan.json").read_text())
    users = [*dashboard["panels"], *dashboard["templating"]["list"]]
    provisioned = re.findall(r"uid: (\w+)", (CONFIG_DIR / "grafana/datasources.yaml").read_text())
    assert {each["datasource"]["uid"] for each in users} == set(provisioned)


def local_hosts(pid: int) -> set[str]:
    """The local address of every TCP and UDP socket that a process has open."""
    links = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            links.add(str(descriptor.readlink()))

    hosts = set()
    for table in Path(f"/proc/{pid}/net").glob("*"):
        if table.name not in {"tcp", "tcp6", "udp", "udp6"}:
            continue
        for row in table.read_text().splitlines()[1:]:
            fields = row.split()
            if f"socket:[{fields[9]}]" in links:
                raw = bytes.fromhex(fields[1].partition(":")[0])
                packed = b"".join(raw[at : at + 4][::-1] for at in range(0, len(raw), 4))
                family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
                hosts.add(socket.inet_ntop(family, packed))
    return hosts


def test_the_stack_starts_and_stays_on_loopback():
    configs = COLLECTOR_CONFIG, TAIL_SAMPLING_CONFIG
    with (
        servers.jaeger() as jaeger,
        servers.rotel() as rotel,
        servers.collector(*configs, jaeger=jaeger, tempo=rotel) as collector,
        servers.prometheus(collector) as prometheus,
        servers.llama_server() as llama,
    ):
        servers.wait_for(lambda: prometheus.query("sum(up) == 2"), "both targets to be scraped")
        for server in (jaeger, rotel, collector, prometheus, llama):
            assert local_hosts(server.pid) == {"127.0.0.1"}, server
