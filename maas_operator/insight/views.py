"""How each answer is laid out for people."""

from collections import Counter
from collections.abc import Iterator

from maas_operator.insight.changes import Changes
from maas_operator.insight.explanation import Explanation
from maas_operator.insight.health import Health
from maas_operator.insight.listings import Entrants, Offers
from maas_operator.insight.page import Block, Cell, Headline, Label, Lines, Patch, Table, Tone
from maas_operator.wording import counted, some_of

_STEPS = {True: Label("ok", "good"), False: Label("refused", "bad"), None: Label("-", "faint")}
_MET = {True: Label("ok", "good"), False: Label("missing", "bad"), None: Label("unknown", "faint")}
_TONES: dict[str, Tone] = {
    **dict.fromkeys(["gains", "added", "Ready", "Active", "enforced", "builtin"], "good"),
    **dict.fromkeys(["loses", "removed", "error", "Failed", "Invalid", "Unhealthy"], "bad"),
    "not enforced": "bad",
}


def _state(word: str) -> Label:
    """For words from a fixed list: ours, or those that a CRD allows."""
    return Label(word, _TONES.get(word, "warn")) if word else Label("-", "faint")


def _warnings(warnings: list[str]) -> Table:
    return Table("Warnings", [], [[warning] for warning in warnings])


def explanation(answer: Explanation) -> Iterator[Block]:
    if answer.allowed:
        verdict, text = Label("Allowed (200):", "good"), f"{answer.user} can call {answer.model}."
    else:
        verdict = Label(f"Refused ({answer.status} {answer.reason}):", "bad")
        text = f"{answer.user} cannot call {answer.model}."
    yield Headline(verdict, text)
    steps: list[list[Cell]] = [
        [Label(step.name), _STEPS[step.passed], Lines(some_of(step.objects, 3), step.detail)]
        for step in answer.steps
    ]
    yield Table("", [], steps)
    # A fix that only repeats its step is not told twice.
    told = {step.detail for step in answer.steps}
    fixes = [fix.summary for fix in answer.fixes if fix.summary not in told]
    yield Table("To allow it", [], [[f"{n}.", fix] for n, fix in enumerate(fixes, 1)])
    yield _warnings(answer.warnings)


def offers(answer: Offers) -> Iterator[Block]:
    if not answer.allowed:
        hint = "Add --model to see why, or --group for each of their groups."
        yield Headline(Label("Refused:", "bad"), f"{answer.user} can call no model. {hint}")
        return
    count = counted(len({offer.model for offer in answer.models}), "model")
    yield Headline(Label("Allowed:", "good"), f"{answer.user} can call {count}.")
    rows = [
        [one.model, one.subscription + "*" * one.default_for_keys, ", ".join(one.limits)]
        for one in answer.models
    ]
    yield Table("", ["Model", "Subscription", "Tokens"], rows)
    if any(offer.default_for_keys for offer in answer.models):
        yield Headline(
            Label("*", "faint"), "A new API key is bound to it, unless it names another."
        )


def entrants(answer: Entrants) -> Iterator[Block]:
    if not answer.allowed:
        yield Headline(
            Label("Refused:", "bad"), f"nobody can call {answer.model}. {answer.problem}"
        )
        return
    rows = {
        lacks: [
            [
                f"{one.kind} {one.name}",
                some_of(one.granted_by, 2),
                one.subscription,
                ", ".join(one.limits),
            ]
            for one in answer.callers
            if one.lacks == lacks
        ]
        for lacks in ("", "subscription", "grant")
    }
    sure = len({row[0] for row in rows[""]})
    who = counted(sure, "subject") if sure else "only those in both lists below"
    yield Headline(Label("Allowed:", "good"), f"{who} can call {answer.model}.")
    yield Table("", ["Who", "Granted by", "Subscription", "Tokens"], rows[""])
    yield Table(
        "Granted, but needs a subscription as another user or group",
        ["Who", "Granted by"],
        [row[:2] for row in rows["subscription"]],
    )
    yield Table(
        "Subscribed, but needs the grant as another user or group",
        ["Who", "Subscription", "Tokens"],
        [[row[0], *row[2:]] for row in rows["grant"]],
    )


def changes(answer: Changes) -> Iterator[Block]:
    yield Headline(_summary(answer))
    yield Table(
        "Access",
        ["Who", "Change", "Model", "Subscription", "Detail"],
        [
            [f"{one.kind} {one.name}", _state(one.change), one.model, one.subscription, one.detail]
            for one in answer.access
        ],
    )
    yield Table(
        "Token limits",
        ["Model", "Subscription", "Before", "After"],
        [[one.model, one.subscription, one.before, one.after] for one in answer.limits],
    )
    yield Table(
        "Counters that start from zero",
        ["Model", "Subscription", "Window", "Because"],
        [[one.model, one.subscription, one.window, one.cause] for one in answer.counter_resets],
    )
    yield Table(
        "Subscription of new API keys",
        ["Who", "Before", "After"],
        [[f"{one.kind} {one.name}", one.before, one.after] for one in answer.new_keys],
    )
    yield Table(
        "Objects",
        ["Change", "Kind", "Name"],
        [[_state(one.change), Label(one.kind), one.name] for one in answer.objects],
    )
    yield _warnings(answer.warnings)
    yield Patch("Generated objects", [one.diff for one in answer.generated])


def _summary(answer: Changes) -> Label:
    if not answer.different:
        return Label("No changes.", "good")
    effects = Counter(change.change.removeprefix("may ").rstrip("s") for change in answer.access)
    parts = {
        "{} lost": (effects["lose"], "access path"),
        "{} gained": (effects["gain"], "access path"),
        "{} changed": (len(answer.limits), "limit"),
        "{} reset": (len(answer.counter_resets), "counter"),
    }
    told = [text.format(counted(*count)) for text, count in parts.items() if count[0]]
    return Label(
        f"{', '.join(told) or 'Objects differ; access and limits stay the same'}.", "strong"
    )


def health(answer: Health) -> Iterator[Block]:
    errors = sum(problem.severity == "error" for problem in answer.problems)
    sizes = f"{counted(len(answer.models), 'model')}, {counted(len(answer.tenants), 'tenant')}"
    text = f"{sizes}, enforcement {answer.enforcement}."
    if errors:
        yield Headline(Label("Unhealthy:", "bad"), f"{counted(errors, 'problem')}. {text}")
    elif answer.unread:
        yield Headline(Label("Healthy as far as could be read:", "warn"), text)
    else:
        yield Headline(Label("Healthy:", "good"), text)
    yield Table(
        "Problems",
        [],
        [
            [_state(one.severity), Lines(some_of(one.objects), one.message)]
            for one in answer.problems
        ],
    )
    yield Table("Prerequisites", [], [[_MET[one.met], one.name] for one in answer.prerequisites])
    yield Table(
        "Tenants",
        ["Name", "Phase", "Namespace", "Gateway"],
        [[one.name, _state(one.phase), one.namespace, one.gateway] for one in answer.tenants],
    )
    yield Table(
        "Models",
        ["Name", "Phase", "Grants", "Subscriptions", "Enforcement", "Route"],
        [
            [
                one.name,
                _state(one.phase),
                *(
                    "?" if count is None else str(count)
                    for count in (one.grants, one.subscriptions)
                ),
                _state(one.enforcement),
                one.route or "-",
            ]
            for one in answer.models
        ],
    )
    yield Table("Could not be read", [], [[cause] for cause in answer.unread])
