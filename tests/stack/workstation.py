"""A machine with no Slurm, although this one has it installed for the cluster."""

import shutil
from pathlib import Path

from tests.stack import account, workspace
from tests.stack.system import IS_ROOT

_SLURM_COMMANDS = ("sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
SYSTEM_PATH = "/usr/bin:/bin"


def prepare(folder):
    """Returns the host to run commands on, if there is one, and the system's part of PATH."""
    installed = [path for name in _SLURM_COMMANDS if (path := shutil.which(name, path=SYSTEM_PATH))]
    if IS_ROOT:
        return _boot(folder, hiding=installed), SYSTEM_PATH
    return None, _link_other_commands(folder / "system-bin") if installed else SYSTEM_PATH


def _boot(folder, hiding):
    host = workspace.host(folder, "workstation")
    home = account.make_folder(folder / "home")
    host.boot(home=home, known_hosts=Path("/etc/hosts").read_text(), own_network=False)
    for command in hiding:
        host.call("mount", "--bind", "/dev/null", command)
    return host


def _link_other_commands(folder):
    """Without root nothing can be mounted over Slurm, so PATH has to go around it."""
    folder.mkdir()
    for command in Path("/usr/bin").iterdir():
        if command.name not in _SLURM_COMMANDS:
            (folder / command.name).symlink_to(command)
    return str(folder)
