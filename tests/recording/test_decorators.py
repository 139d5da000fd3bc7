"""`@tool` and `@run` leave what they decorate as it was."""

import asyncio
import functools
import pickle
import subprocess
import sys
import typing
from dataclasses import dataclass

import cloudpickle
import numpy
import pydantic
import pytest
import trio

import runspan
from tests.support.forms import GPT

both = pytest.mark.parametrize("decorate", [runspan.tool, runspan.run("job")], ids=["tool", "run"])


@pytest.fixture
def spans():
    from tests.support.agent_scene import Spans

    runspan.init(exporters=[spans := Spans()])
    return spans.all


@both
def test_above_staticmethod_classmethod_and_lru_cache(spans, decorate):
    class Shop:
        @decorate
        @staticmethod
        def static(x):
            return x

        @decorate
        @classmethod
        def of_class(cls, x):
            return cls, x

        @decorate
        @functools.lru_cache  # noqa: B019
        def cached(self, x):
            return self, x

    shop = Shop()
    assert (Shop.static(1), shop.static(1)) == (1, 1)
    assert Shop.of_class(1) == shop.of_class(1) == (Shop, 1)
    assert shop.cached(1) == Shop.cached(shop, 1) == (shop, 1)
    assert shop.cached.cache_info().hits == 1
    Shop.cached.cache_clear()
    assert (Shop.cached.cache_info().currsize, len(spans)) == (0, 6)


@runspan.tool
@dataclass
class Order:
    number: int


def test_a_class_stays_itself(tracer):
    class Refund(Order):
        pass

    order = Order(7)
    assert type(order) is Order and isinstance(Refund(number=8), Order)
    assert pickle.loads(pickle.dumps(order)) == order
    assert [event["params"] for event in tracer.events] == [{"number": 7}, {"number": 8}]


@both
def test_an_object_keeps_its_attributes_and_is_not_changed(spans, decorate):
    class Counter:
        count = 0

        def __call__(self):
            self.count += 1

    counter = decorate(original := Counter())
    counter()
    assert (counter.count, isinstance(counter, Counter), len(spans)) == (1, True, 1)
    assert vars(original) == {"count": 1}


@pytest.mark.parametrize(
    "decorate", [runspan.tool, runspan.run("job"), runspan.Tracer().run("job")]
)
@pytest.mark.parametrize("function", [lambda x: 2 * x, functools.partial(lambda n, x: n * x, 2)])
def test_through_cloudpickle_it_is_traced_where_it_arrives(decorate, function):
    program = """
import pickle, sys, runspan
runspan.init(exporters=[store := runspan.SpanStore()])
print(pickle.loads(sys.stdin.buffer.read())(21), store.flush(10), store.path.exists())
"""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    sent = cloudpickle.dumps(decorate(function))
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert subprocess.check_output([sys.executable, "-c", program], input=sent) == b"42 True True\n"


def test_a_cancelled_trio_nursery_is_an_interruption(spans):
    @runspan.run("job")
    @runspan.tool
    async def wait():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.sleep_forever()

    async def main():
        with trio.move_on_after(0.01):
            await wait()

    trio.run(main)
    assert [span.status for span in spans] == ["interrupted"] * 2


def test_a_group_with_a_real_error_is_a_failure(spans):
    with pytest.raises(BaseExceptionGroup), runspan.run("job"):
        raise BaseExceptionGroup("both", [asyncio.CancelledError(), ValueError()])
    assert spans[0].status == "error"


def test_a_numpy_scalar_is_its_value(tracer, model_server):
    values = [
        numpy.bool_(True),
        numpy.int64(3),
        numpy.float32(0.5),
        numpy.str_("a"),
        numpy.array(2),
    ]
    with runspan.run("job", limits=runspan.RunLimits(max_llm_calls=numpy.int64(1))) as run:
        runspan.tool(lambda: [*values, numpy.datetime64("2027-01-31")])()
        model_server.openai().chat.completions.create(**GPT, temperature=numpy.float64(0.5))

    assert repr(run.events[0]["result"]) == "[True, 3, 0.5, 'a', 2, '2027-01-31']"
    assert run.spans[1].attributes["gen_ai.request.temperature"] == 0.5


class Shop:
    def __init__(self, name="corner"):
        self.name = name

    def price(self, sku: int) -> float:
        return sku / 2


@both
def test_a_bound_method_keeps_its_type_hints(decorate):
    price = decorate(Shop().price)
    assert typing.get_type_hints(price) == {"sku": int, "return": float}
    assert pydantic.validate_call(price)("3") == 1.5


def test_a_class_that_is_in_use_undecorated_is_not_changed(tracer):
    open_shop = runspan.tool(Shop, name="open_shop")
    assert type(open_shop("new")) is type(Shop("old")) is Shop
    assert [event["params"] for event in tracer.events] == [{"name": "new"}]
