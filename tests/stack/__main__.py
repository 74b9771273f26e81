"""The test cluster, for use by hand: python -m tests.stack up | down | run [-- COMMAND...]"""

import argparse
import os
import shutil
import signal
import subprocess
import sys

from tests.stack import account, cluster, tools, workspace
from tests.stack.system import CHECKOUT, IS_ROOT, call
from tests.stack.user import User
from tests.stack.workstation import SYSTEM_PATH


def up(_arguments):
    with cluster.started() as running:
        workspace.keep(running.state)
    print(f"export {cluster.VARIABLE}={running.state}")


def down(arguments):
    if not arguments.state:
        sys.exit(f"error: which cluster? Give its folder, or set {cluster.VARIABLE}.")
    workspace.remove(cluster.attach(arguments.state).state)


def run(arguments):
    runtime, train_venv = tools.apptainer(), tools.train_venv()
    with cluster.attached_or_started() as running, workspace.temporary("shell") as folder:
        path = f"{tools.install_runpack(folder)}:{runtime.program.parent}:{SYSTEM_PATH}"
        env = running.env | {"TERM": os.environ.get("TERM", "dumb")}
        user = User(running.state, host=running.head, path=path, env=env)
        user.activate(train_venv)
        _copy_recipes(user.home / "recipes")
        if not arguments.command:
            print(f"export {cluster.VARIABLE}={running.state}    # lets tests share this cluster")
            print("You are on its head node. Try: sinfo; cd recipes/quickstart; runpack build", flush=True)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command
        return subprocess.call(user.command_line(arguments.command or ["bash"], user.home), env=user.env)


def _copy_recipes(copy):
    if not copy.exists():
        shutil.copytree(CHECKOUT / "recipes", copy)
        call("chown", "-R", f"{account.UID}:{account.GID}", copy)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stack")
    actions = parser.add_subparsers(required=True, metavar="up|down|run")
    actions.add_parser("up", help="start a cluster and leave it running").set_defaults(action=up)
    stop = actions.add_parser("down", help="remove a cluster")
    stop.add_argument("state", nargs="?", default=os.environ.get(cluster.VARIABLE))
    stop.set_defaults(action=down)
    enter = actions.add_parser("run", help="run a command, or a shell, as the ordinary user on the head node")
    enter.add_argument("command", nargs="*")
    enter.set_defaults(action=run)
    arguments = parser.parse_args()

    if not IS_ROOT:
        sys.exit("error: the cluster is made of namespaces and cgroups, which need root")
    os.umask(0o022)
    try:
        return arguments.action(arguments)
    except ProcessLookupError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
