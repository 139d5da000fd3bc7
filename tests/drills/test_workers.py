"""Real job queues, and the runtime of AWS Lambda: every finished run arrives, once."""

import queue
import signal
import time
from pathlib import Path

import pytest

import runspan
from tests.e2e import servers
from tests.support.destinations import destination_named
from tests.support.loopback import LoopbackServer, respond
from tests.support.programs import eventually, run, started, write
from tests.support.receivers import SILENCE

JOBS = 4
TASK = """
    def task(n):
        job(n)
        open(f"{n}.done", "w").close()
"""


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.mark.parametrize("flags", [["--max-tasks-per-child=2"], []], ids=["recycled", "stopped"])
def test_celery(destination, redis, flags, tmp_path):
    app = f"""
        import celery
        app = celery.Celery("tasks", broker={redis.url!r})
        app.conf.task_default_queue = {tmp_path.name!r}
        task = app.task(task)
        @celery.signals.worker_ready.connect
        def enqueue(**_):
            for n in range({JOBS}):
                task.delay(n)
    """
    write(destination.program, TASK, app, name="tasks.py")
    command = "-m celery -A tasks worker -c2 --without-mingle --without-gossip --without-heartbeat"
    with started(*command.split(), *flags, variables=destination.variables) as worker:
        eventually(lambda: len(list(Path().glob("*.done"))) == JOBS, 60)
        worker.terminate()
        log = "".join(worker.communicate(timeout=60))
    assert (worker.returncode, "runspan:" in log) == (0, False), log
    assert destination.jobs() == list(range(JOBS))


@pytest.mark.parametrize("preload", ["import tasks", ""], ids=["preloaded", "loaded by each job"])
def test_rq(destination, redis, preload):
    write(destination.program, TASK, name="tasks.py")
    worker = f"""
        import redis, rq
        jobs = rq.Queue(connection=redis.Redis.from_url({redis.url!r}))
        for n in range(2):
            jobs.enqueue("tasks.task", n)
        rq.Worker.subscribe = lambda _: None  # RQ can take a minute to leave its command channel
        rq.Worker([jobs], connection=jobs.connection).work(burst=True)
    """
    run(preload, worker, variables=destination.variables)
    assert destination.jobs() == [0, 1]


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)"])
def test_what_was_spent_reaches_a_budgets_store(otlp, redis, ending, model_server):
    """An async call does not wait for the store, which is stalled on a read as the reply comes."""
    main = f"""
        import asyncio, httpx2, openai, redis, threading
        budget = runspan.Budget({ending!r}, max_tokens=10**6, url={redis.url!r})
        async def stall(_):
            redis.Redis.from_url({redis.url!r}).client_pause(500)
            threading.Thread(target=budget.used, daemon=True).start()
            time.sleep(0.05)
        async def main():
            http = httpx2.AsyncClient(event_hooks={{"response": [stall]}})
            completions = openai.AsyncOpenAI(http_client=http).chat.completions
            async with runspan.run("0", limits=runspan.RunLimits(budgets=[budget])):
                reply = await completions.create(model="gpt-4o-mini", messages=[])
            print(reply.usage.total_tokens, flush=True)
            {ending}
        asyncio.run(main())
    """
    variables = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "none"}
    status = 0 if "_exit" in ending else -signal.SIGTERM
    spent = int(run(otlp.program, main, variables=variables, status=status).stdout)
    used = runspan.Budget(ending, url=redis.url).used()
    assert (used.tokens, used.partial) == (spent, False)


class RuntimeApi(LoopbackServer):
    """Lambda's side of the runtime API. `calls` gets the last word of each path."""

    def __init__(self, timeout):
        super().__init__()
        self.calls, self.events, self.timeout = queue.Queue(), queue.Queue(), timeout

    def handle(self, handler, body):
        self.calls.put(call := handler.path.rpartition("/")[2])
        if call != "next":
            return respond(handler, 202, b"")
        event = self.events.get()
        headers = {
            "Lambda-Runtime-Aws-Request-Id": f"request-{event}",
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + self.timeout) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:0:function:drill",
            "Content-Type": "application/json",
        }
        respond(handler, 200, str(event).encode(), headers)

    def invoke(self, event):
        self.events.put(event)
        return [self.calls.get(timeout=30) for _ in range(2)]


def lambda_function(destination, api):
    handler = """
        def handler(event, context):
            job(event)
            assert event != 1
    """
    write(destination.program, handler, name="function.py")
    variables = destination.variables | {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.port}"}
    return started("-m", "awslambdaric", "function.handler", variables=variables)


def test_a_lambda_has_delivered_when_it_is_frozen(destination):
    with RuntimeApi(timeout=30) as api, lambda_function(destination, api) as function:
        assert api.calls.get(timeout=60) == "next"
        for n, outcome in enumerate(["response", "error", "response"]):
            assert api.invoke(n) == [outcome, "next"]
            function.send_signal(signal.SIGSTOP)
            assert destination.jobs() == list(range(n + 1))
            function.send_signal(signal.SIGCONT)


def test_a_silent_receiver_does_not_make_a_lambda_time_out():
    with destination_named("otlp", then=SILENCE) as destination:
        with RuntimeApi(timeout=1) as api, lambda_function(destination, api):
            assert api.calls.get(timeout=60) == "next"
            invoked = time.monotonic()
            assert api.invoke(0) == ["response", "next"]
            assert time.monotonic() - invoked < 1
