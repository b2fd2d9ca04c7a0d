from random import Random

import pytest
from markdown_it import MarkdownIt

from maas_operator.dataplane.access import Admission, decide
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.insight.audience import caller_named
from maas_operator.insight.changes import compare
from maas_operator.offline import ROUTE_GENERATORS, simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.policies import worlds
from tests.support.objects import grant, model_key, model_ref, route, subscription

MODEL = model_ref("m")
GRANT = grant("g", "m", groups=["a", "b"])
FREE = subscription("free", "m", groups=["a"])
HOSTILE = [
    "\x1b[2J\x1b]0;title\x07",
    "a|b\\|c",
    "`` <img src=x onerror=alert(1)> `",
    "[link](https://example.com) @admins #1 **bold**",
    "line\n```\n# heading\r\u202e",
    "[red]rich[/red] :smile:",
]


@pytest.fixture
def changes(maas, saved):
    return lambda old, new, *flags: maas.json("diff", saved(*new), "--from", saved(*old), *flags)


def access(answer):
    return [(one["name"], one["change"], one["subscription"]) for one in answer["access"]]


def test_the_same_manifests_do_not_differ(maas, saved):
    spelled_out = subscription("free", "m", groups=["a"], priority=0)
    result = maas("diff", saved(MODEL, GRANT, FREE), "--from", saved(spelled_out, GRANT, MODEL))
    assert (result.exit_code, result.stdout) == (0, "No changes.\n")


def test_gains_losses_and_limits_in_words(maas, saved):
    new = subscription("free", "m", groups=["b"], rates=[(500, "1m"), (9000, "24h")])
    result = maas("diff", saved(MODEL, GRANT, new), "--from", saved(MODEL, GRANT, FREE))
    assert result.exit_code == 1
    assert result.stdout == (
        "1 access path lost, 1 access path gained, 1 limit changed, 1 counter reset.\n\n"
        "Access\n"
        "  WHO      CHANGE  MODEL  SUBSCRIPTION  DETAIL\n"
        "  group a  loses   llm/m  free\n"
        "  group b  gains   llm/m  free          500 per 1m, 9000 per 24h\n\n"
        "Token limits\n"
        "  MODEL  SUBSCRIPTION  BEFORE      AFTER\n"
        "  llm/m  free          100 per 1m  500 per 1m, 9000 per 24h\n\n"
        "Counters that start from zero\n"
        "  MODEL  SUBSCRIPTION  WINDOW  BECAUSE\n"
        "  llm/m  free          24h     the window is new\n\n"
        "Objects\n"
        "  CHANGE   KIND              NAME\n"
        "  changed  MaaSSubscription  models-as-a-service/free\n"
    )


def test_half_of_access_may_be_enough_with_another_group(changes):
    answer = changes([MODEL, GRANT, FREE], [MODEL, GRANT, FREE, grant("x", "m", groups=["c"])])
    assert access(answer) == [("c", "may gain", "")]
    assert answer["access"][0]["detail"] == "if also group a"


def test_nobody_loses_what_everyone_now_has(changes):
    everyone = grant("g", "m", groups=["system:authenticated"])
    answer = changes([MODEL, GRANT, FREE], [MODEL, everyone, FREE])
    assert [change for change in access(answer) if "lose" in change[1]] == []


def test_a_renamed_subscription_breaks_keys_and_resets_counters(changes):
    answer = changes([MODEL, GRANT, FREE], [MODEL, GRANT, subscription("basic", "m", groups=["a"])])
    assert access(answer) == [("a", "loses", "free"), ("a", "gains", "basic")]
    assert answer["access"][0]["detail"] == "keys bound to it get 403; can use basic"
    assert [one["cause"] for one in answer["counterResets"]] == ["it replaces free"]


def test_a_second_subscription_changes_tokens_and_new_keys(changes):
    paid = subscription("paid", "m", groups=["a"], priority=5)
    answer = changes([MODEL, GRANT, FREE], [MODEL, GRANT, FREE, paid])
    assert "must now name a subscription" in answer["access"][0]["detail"]
    assert answer["newKeys"] == [{"kind": "group", "name": "a", "before": "free", "after": "paid"}]


@pytest.mark.parametrize(
    ("rate", "limits", "resets"), [((100, "60s"), 0, 0), ((5, "1m"), 1, 0), ((100, "2m"), 1, 1)]
)
def test_only_a_new_window_resets_a_counter(changes, rate, limits, resets):
    answer = changes([MODEL, FREE], [MODEL, subscription("free", "m", groups=["a"], rates=[rate])])
    assert (len(answer["limits"]), len(answer["counterResets"])) == (limits, resets)


@pytest.mark.parametrize(("enforcement", "resets"), [("kuadrant", 1), ("builtin", 0)])
def test_kuadrant_counts_by_route(changes, enforcement, resets):
    moved = [model_ref("m", backend="v2"), FREE]
    answer = changes([MODEL, FREE], moved, f"--enforcement={enforcement}")
    assert len(answer["counterResets"]) == resets


def test_a_move_to_another_tenant_is_a_loss_even_under_the_same_names(changes):
    red = kinds.AI_TENANT.new(Key(Settings().aitenant_namespace, "red"), spec={})
    theirs = (
        grant("ai-tenant-red/g", "m", groups=["a", "b"]),
        subscription("ai-tenant-red/free", "m", groups=["a"]),
    )
    answer = changes([MODEL, GRANT, FREE], [model_ref("m", tenantRef="red"), red, *theirs])
    assert {("a", "loses", "free"), ("a", "gains", "free")} <= set(access(answer))


def test_only_new_mistakes_are_warned_of(changes):
    old = [MODEL, grant("old", "gone")]
    (warning,) = changes(old, [*old, grant("new", "typo")])["warnings"]
    assert "names model llm/typo" in warning


def test_generated_objects_on_request(changes):
    sides = [MODEL, route("m"), FREE], [MODEL, subscription("free", "m", rates=[(7, "1m")])]
    assert changes(*sides)["generated"] == []
    (policy,) = changes(*sides, "--generated")["generated"]
    edits = [line for line in policy["diff"].splitlines()[2:] if line[0] in "+-"]
    assert (policy["name"], edits) == (
        "llm/maas-trlp-m",
        ["-      - limit: 100", "+      - limit: 7"],
    )


def test_the_first_manifests_of_an_empty_folder(maas, saved, tmp_path):
    (tmp_path / "empty").mkdir()
    answer = maas.json("diff", saved(MODEL, GRANT, FREE), "--from", tmp_path / "empty")
    assert ("a", "gains", "free") in access(answer)


@pytest.fixture
def hostile(saved):
    new = MODEL, grant("g", "m", groups=HOSTILE), subscription("s", "m", groups=HOSTILE)
    return saved(*new), saved(MODEL)


def test_names_stay_text_in_a_terminal(maas, hostile):
    new, old = hostile
    for arguments in (
        ["diff", new, "--from", old, "--generated"],
        ["explain", "-f", new, "-m", "m"],
        ["explain", "-f", new, "-m", "m", "-u", HOSTILE[0]],
        ["explain", "-f", new, "-m", HOSTILE[0], "-u", HOSTILE[4]],
    ):
        output = maas(*arguments).output
        assert "\\x1b[2J" in output
        assert output.replace("\n", "").isprintable()
        assert "\n# heading" not in output


def test_names_stay_text_in_markdown(maas, hostile):
    text = maas("diff", hostile[0], "--from", hostile[1], "--generated", "-o", "markdown").stdout
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for block in blocks for child in block.children or ()]
    assert {token.type for token in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    code = {token.content for token in inline if token.type == "code_inline"}
    assert {f"group {name}" for name in HOSTILE if name.isprintable()} <= code
    assert not any("@" in token.content for token in inline if token.type == "text")
    assert [block.type for block in blocks].count("fence") == 1
    assert [block.tag for block in blocks if block.type == "heading_open"] == ["h3", "h3"]


def test_a_large_change_still_fits_a_comment(maas, saved):
    def site(limit, window, group):
        names = [f"model-{number}" for number in range(300)]
        paying = subscription("s", *names, groups=[group], rates=[(limit, window)])
        return saved(*map(model_ref, names), grant("g", *names, groups=[group]), paying)

    sides = site(1, "1m", "a"), "--from", site(2, "1h", "b")
    text = maas("diff", *sides, "--generated", "-o", "markdown").stdout
    assert len(text) < 65_536
    assert text.startswith("**300 access paths lost, 300 access paths gained")
    assert "more rows" in text


def test_every_caller_whose_answer_changes_is_in_the_diff():
    changed = 0
    for seed in range(150):
        random = Random(seed)
        old, other = worlds.manifests(random), worlds.manifests(random)
        new = [raw for raw in old if random.random() < 0.9] + worlds.some(random, other, 4)
        sides = [simulate(side, Settings(), ROUTE_GENERATORS) for side in (old, new)]
        reported = compare(*sides, with_generated=False).access
        for _ in range(40):
            who = random.choice(worlds.USERS), worlds.some(random, worlds.GROUPS, 3)
            caller = caller_named(*who, random.choice(worlds.SUBSCRIPTIONS))
            key = model_key(random.choice(worlds.MODELS))
            was, now = (
                isinstance(decide(side.catalog, home_tenant(side.catalog), caller, key), Admission)
                for side in sides
            )
            mine = {("user", caller.username), *(("group", group) for group in caller.groups)}
            about = [c for c in reported if c.model == str(key) and (c.kind, c.name) in mine]
            if was != now:
                changed += 1
                assert any(("gain" if now else "lose") in c.change for c in about), (seed, caller)
            elif not now:
                assert ("gains", caller.subscription) not in [
                    (c.change, c.subscription) for c in about
                ]
    assert changed > 200
