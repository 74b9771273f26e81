from __future__ import annotations

from runpack.cli import options, terminal


def command(run: options.Run = None, site: options.Site = None, as_json: options.Json = False) -> None:
    """Show a run's state, its metrics, and why it failed if it did."""
    from runpack.cli import outcome, places_view, status_view, usage_view
    from runpack.job.latest import with_current_facts
    from runpack.job.observe import Observer
    from runpack.job.sites import find_home
    from runpack.runs import lookup

    found, observer = lookup.find(run, find_home(site).runs, terminal.Terminal()), Observer()
    found, points = observer.refresh_sweep(found) if found.record.points else (observer.refresh(found), [])
    found = with_current_facts(found, terminal.Terminal())
    if observer.found_slurm_down:
        terminal.Terminal().warn("Slurm does not answer, so this is what the run's own files say.")
    if as_json:
        facts = outcome.summary(found) | usage_view.summary(found)
        facts["results"] = [place.model_dump() for place in places_view.find(found)]
        terminal.show_json(facts | ({"runs": list(map(outcome.summary, points))} if points else {}))
    else:
        status_view.show(found, points, observer.waiting_reason(found))
