"""See proctrack_p_signal in each of Slurm's src/plugins/proctrack/."""

import pytest

from runpack.schedulers import slurm_tracker


@pytest.mark.parametrize(
    ("tracker", "line", "expected"),
    [
        ("linuxproc", "", True),
        ("pgid", "", True),
        ("cgroup", "ConstrainCores=yes signalchildrenprocesses=Yes", True),
        ("cgroup", "SignalChildrenProcesses=no", False),
        ("cgroup", "# SignalChildrenProcesses=yes", False),
    ],
)
def test_whom_slurm_signals(tmp_path, monkeypatch, tracker, line, expected):
    (tmp_path / "cgroup.conf").write_text(line)
    shown = f"ProctrackType           = proctrack/{tracker}\nSLURM_CONF              = {tmp_path}/slurm.conf\n"
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.setattr(slurm_tracker, "config_of", lambda *_: shown)

    assert slurm_tracker.signals_every_process(None) == expected


@pytest.mark.parametrize(
    ("clusters", "expected"), [(None, False), ("b", True), ("a,b", True), ("a", False), ("all", True)]
)
def test_the_tracker_is_that_of_any_cluster_that_the_job_may_go_to(monkeypatch, clusters, expected):
    monkeypatch.setattr(
        slurm_tracker, "config_of", lambda name: f"ProctrackType = {'pgid' if name == 'b' else 'cgroup'}"
    )

    assert slurm_tracker.signals_every_process(clusters) == expected
