"""What must hold whatever the faults. Each check is pure, and says how much it had to judge."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from hack.faults.journal import Span

WITHDRAWAL_SECONDS = 2


class Verdict(NamedTuple):
    invariant: str
    judged: int
    of: str
    breaches: list

    @property
    def holds(self):
        """A check that had nothing to judge has shown nothing."""
        return self.judged > 0 and not self.breaches


def overdue(journal, call, right):
    """By how many seconds the call came too late for this right; 0 or less if it did not."""
    began = [span for span in journal.rights[right] if span.start <= call.span.end]
    if not began:
        return float("inf")
    since = Span(began[-1].end, call.span.start)
    # A sidecar goes by the grants that it last saw while it cannot ask. Keys get no such grace.
    blind = [] if right.kind == "key" else journal.api_outages
    excused = sum(max(0, since.overlap(outage)) for outage in blind)
    return since.end - since.start - excused - WITHDRAWAL_SECONDS


def _admissions(journal, kinds):
    late = [
        (call, right, seconds)
        for call in journal.calls
        for right in call.rights
        if right.kind in kinds and (seconds := overdue(journal, call, right)) > 0
    ]
    return len(late), [
        f"{right} admitted a call {seconds:.2f} s too late, {journal.when(call.span)}"
        for call, right, seconds in late
        if call.status == 200
    ]


def grants(journal):
    judged, breaches = _admissions(journal, ("grant", "subscription"))
    return Verdict("Nobody is admitted without a grant", judged, "calls that lacked one", breaches)


def revocations(journal, statuses):
    judged, breaches = _admissions(journal, ("key",))
    breaches += [
        f"key {key.id} was revoked, and is {statuses[key]}"
        for key in journal.keys
        if not journal.holds(key.right) and statuses[key] != "revoked"
    ]
    return Verdict("No revoked key returns", judged, "calls with one", breaches)


def kept_keys(journal, statuses):
    kept = [key for key in journal.keys if journal.holds(key.right)]
    lost = [
        f"key {key.id} is {statuses[key] or 'gone'}" for key in kept if statuses[key] != "active"
    ]
    return Verdict("No acknowledged key is lost", len(kept), "keys", lost)


def charges(journal, counters):
    """A call that broke off may have cost nothing, an estimate or all. No other is in doubt."""
    accounts, breaches = defaultdict(list), []
    for call in journal.calls:
        accounts[call.account].append(call)
    for account, calls in accounts.items():
        finished = [call for call in calls if call.finished]
        doubtful = [call for call in calls if not call.finished and not call.refused]
        excess = counters[account] - sum(call.tokens for call in finished)
        sums = {0}
        for call in doubtful:
            sums |= {total + call.tokens for total in sums}
        estimates = sum(call.largest_estimate for call in doubtful)
        if not any(0 <= excess - total <= estimates for total in sums):
            suspects = [journal.when(call.span) for call in finished if call.tokens == abs(excess)]
            breaches.append(f"{account} is off by {excess:+} tokens {' or '.join(suspects)}")
    judged = sum(call.finished for call in journal.calls)
    return Verdict("Every finished call is charged once", judged, "calls", breaches)


def service(journal):
    """Rolling restarts, new certificates, stalls and all that befalls the operator are harmless."""

    def excused(span, outages):
        return any(span.overlap(outage) >= 0 for outage in outages)

    calls = [
        call
        for call in journal.calls
        if call.steady
        and call.span.end < journal.rights[call.key.right][-1].end
        and not excused(call.span, journal.outages)
    ]
    failures = [
        (one.span, f"a call got {one.status} {one.detail}") for one in calls if not one.finished
    ]
    # The key service has each token reviewed by the API server.
    either = [*journal.outages, *journal.api_outages]
    failures += [one for one in journal.failed_key_requests if not excused(one[0], either)]
    rolls = [one.span for one in journal.injections if one.name.startswith("roll")]
    rolled = sum(excused(call.span, rolls) for call in calls)
    return Verdict(
        "No request fails unless a server that it needs is down",
        rolled and len(calls),
        f"calls, {rolled:,} of them in a rolling restart",
        [f"{what}, {journal.when(span)}" for span, what in failures],
    )


def shared_policies(journal, final_uids):
    first_uids, breaches = {}, set()
    for version in journal.policy_versions:
        if not version.whole:
            breaches.add(f"{version.name} was deleted, or lost its standing contributor")
        first_uids.setdefault(version.name, version.uid)
    breaches |= {
        f"{name} is not the object that it was at first"
        for name, uid in first_uids.items()
        if final_uids.get(name) != uid
    }
    judged = len(journal.policy_versions)
    return Verdict("No shared policy disappears", judged, "versions seen", sorted(breaches))


def single_writer(writes):
    """Each write lies wholly between its replica's taking the Lease and the other's taking it."""
    holder, terms, open_writes, breaches = None, 0, [], []
    for write in sorted(writes, key=attrgetter("received")):
        if write.holds_lease and write.by is not holder:
            breaches += [
                one for one in open_writes if one.succeeded and one.answered > write.answered
            ]
            holder, terms, open_writes = write.by, terms + 1, []
        elif not write.is_lease:
            (open_writes if write.by is holder else breaches).append(write)
    return Verdict(
        "Two replicas never write at once",
        sum(not write.is_lease for write in writes),
        f"writes in {terms} terms",
        [f"{one.by.name} without the Lease: {one.what} at {one.received}" for one in breaches],
    )


def recoveries(journal):
    invariant = "The platform gets over every fault"
    return Verdict(invariant, len(journal.injections), "faults", journal.mishaps)
