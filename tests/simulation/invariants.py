"""What has to hold of the server's core after every turn."""

from collections import Counter

from idlegrid.intervals import Intervals


def check(state):
    for job in state.jobs.values():
        _check_job(job)
    for node in state.nodes.values():
        for workload, load in node.loads.items():
            batches = [
                each for each in node.batches.values() if each.job.queue.workload == workload
            ]
            assert load.used == sum(each.cost for each in batches if each.running)
            assert set(load.ahead) == {each for each in batches if not each.running}
            assert load.ahead_cost == sum(each.cost for each in load.ahead)
    out = Counter(
        b.job.package.manifest.name for n in state.nodes.values() for b in n.batches.values()
    )
    assert {name: quota.out for name, quota in state.quotas.items() if quota.out} == dict(out)


def _check_job(job):
    if job.over or job.total is None:
        assert not job.batches
        return
    running = Intervals(span for batch in job.batches for span in batch.left)
    waiting = [*job.retries, *(i for i, trouble in job.troubles.items() if trouble.backing_off)]
    places = [job.pending, job.done, job.given_up, running]
    spans = [span for place in places for span in place] + [(i, i + 1) for i in waiting]
    assert sum(stop - start for start, stop in spans) == job.total, "a task is lost or doubled"
    assert list(Intervals(spans)) == ([(0, job.total)] if job.total else [])
    for batch in job.batches:
        assert batch.left and batch.node.batches[batch.ticket.id] is batch and not batch.node.gone
        for other in job.batches:
            if other is not batch and any(other.left.within(*span) for span in batch.left):
                assert other in batch.twins
