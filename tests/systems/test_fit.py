"""A role is never bound to an agent that only shares words with its need."""

from types import SimpleNamespace

import pytest

from sova.directory.search import DEFAULT_MODEL
from sova.model.description import Description, Skill
from sova.systems.fit import fits
from tests.calls.harness import until
from tests.search.conftest import model  # noqa: F401
from tests.systems.conftest import BEDS, sth


@pytest.mark.parametrize(
    ("about", "fitting"),
    [
        (Description("Ward", "It is open all night. It allocates a bed in an emergency."), True),
        (Description("Ward", skills=[Skill("a", "allocateBed", "For emergencies")]), True),
        (Description("Ward", "Allocates beds", tags=["emergency"]), True),
        (Description("Ward", "Is not a hotel, and allocates emergency beds"), True),
        (Description("Ward", "Not only allocates emergency beds, but also books transport"), True),
        (Description("Desk", "Answers questions, but does not allocate emergency beds."), False),
        (Description("Shop", "Sells beds, with emergency delivery"), False),
        (Description("Shop", "Sells beds. Allocates parking. Has an emergency exit."), False),
        (
            Description("Hotel", "Has beds", skills=[Skill("a", "Allocate parking", ""), Skill("b", "Emergency", "")]),
            False,
        ),
    ],
)
def test_all_of_a_needs_words_must_be_said_in_one_breath(about, fitting):
    listing = SimpleNamespace(record=SimpleNamespace(name="agent"), description=about, similarity=0)
    assert fits(BEDS, listing, None) is fitting


async def test_a_look_alike_fills_a_role_only_if_it_is_named(city):
    await city.add("shop", "Emergency repair of beds and furniture")
    await city.serve()
    for agents in (None, "sho*"):
        await city.apply(sth=sth(agents=agents))
        assert await city.members() == []
    await city.apply(sth=sth(agents="shop"))
    assert await city.members() == ["shop"]


async def test_with_the_model_other_words_will_do_but_shared_words_lift_no_look_alike(city, model):  # noqa: F811
    await city.add("funds", "Allocates emergency funds to departments")
    await city.add("joiner", "Emergency repair of beds and furniture")
    await city.add("agent", "Rents emergency camp beds")
    await city.add("hospital", "Assigns hospital beds to incoming emergency patients")
    await city.serve(search={"model": DEFAULT_MODEL})
    await until(city.gateway.node.directory.registry.indexer.loaded.is_set)
    await city.apply(sth=sth(count="all"))
    assert await city.members() == ["hospital"]
