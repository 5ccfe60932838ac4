from hemil.engine.monitor import POLL_S, Monitor, counter_for
from hemil.engine.plan import Job, Plan


def test_progress_is_summed_over_jobs_with_the_rate_and_the_time_left(tmp_path):
    jobs = {name: Job("embed", f"e/{name}", [name] * 50) for name in "ab"}
    plan = Plan(run="now", root=tmp_path, jobs=jobs)
    monitor = Monitor(plan, {"embed": "slides"})
    first, second = (counter_for(plan, job) for job in jobs.values())
    assert list(monitor.lines(POLL_S / 2)) == []
    for advance in [first] * 30 + [second] * 10:
        advance()
    assert list(monitor.lines(5)) == []
    assert list(monitor.lines(20)) == ["embed: 40/100 slides, 2.0 a second, 0:00:30 left"]
    for advance in [first] * 20 + [second] * 40:
        advance()
    assert list(monitor.lines(200)) == ["embed: 100/100 slides, 30.0 a minute, 0:00:00 left"]
    assert list(monitor.lines(400)) == []
