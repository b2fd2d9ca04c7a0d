"""One run: draw the faults, inject them under the workload, and judge what happened."""

import time
import traceback
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from random import Random

from hack.faults import end_state, invariants
from hack.faults.injections import FAULTS, Injector
from hack.faults.journal import Injection, Journal, Span
from hack.faults.site import Site
from hack.faults.workload import Workload
from hack.faults.writes import OperatorWrites

_LOOKAHEAD = 8


def draw(seed, count):
    """Every kind once, as far as the count allows, and the rest by weight."""
    random = Random(seed)
    faults = random.sample(FAULTS, min(count, len(FAULTS)))
    faults += random.choices(FAULTS, [one.weight for one in FAULTS], k=count - len(faults))
    random.shuffle(faults)
    return faults


def run(directory, seed, faults, announce=print):
    with Site() as site:
        site.start(directory)
        journal = Journal()
        workload = Workload(site, journal, seed)
        workload.set_up()
        with workload.running():
            _inject_all(Injector(site, journal, workload), journal, seed, faults, announce)
        return list(_judge(site, journal, workload))


def _inject_all(injector, journal, seed, faults, announce):
    """In order, but that a fault may pass a few that wait for their part."""

    def inject(number, fault):
        journal.injections.append(Injection(fault.name, span := Span()))
        try:
            fault.inject(injector, Random(f"{seed}#{number}"))
        except Exception:
            journal.mishaps.append(f"{fault.name} {journal.when(span)}: {traceback.format_exc()}")
        span.close()
        began, took = span.start - journal.started, span.end - span.start
        announce(
            f"{time.strftime('%T')} #{number} {fault.name}: at {began:.1f} s, for {took:.1f} s"
        )

    waiting, running = list(enumerate(faults, 1)), {}
    with ThreadPoolExecutor(_LOOKAHEAD) as threads:
        while waiting and not journal.mishaps:
            taken = {part for fault in running.values() for part in fault.occupies}
            for number, fault in waiting[:_LOOKAHEAD]:
                if not taken & fault.occupies:
                    waiting.remove((number, fault))
                    running[threads.submit(inject, number, fault)] = fault
                taken |= fault.occupies
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                del running[done]


def _judge(site, journal, workload):
    yield invariants.recoveries(journal)
    yield end_state.equals_render(site.cluster, workload.administrator.manifests)
    yield invariants.grants(journal)
    accounts = {call.account for call in journal.calls}
    yield invariants.charges(journal, end_state.counters(site, accounts))
    yield invariants.shared_policies(journal, end_state.policy_uids(site.cluster))
    yield invariants.single_writer(OperatorWrites(site, from_start=True).news())
    statuses = {key: workload.clients.status_of(key) for key in journal.keys}
    yield invariants.kept_keys(journal, statuses)
    yield invariants.revocations(journal, statuses)
    yield invariants.service(journal)
