"""Where a job's own folders are inside the container.

They are the same in every run, so that results which mention a path can still be identical.
"""

ROOT = "/runpack"
AGENT = ROOT + "/agent"
RANK_PROGRAM = AGENT + "/rank.sh"
PYTHON_HOOK = AGENT + "/hook"
ATTEMPT = ROOT + "/attempt"  # from the host: the settings and signals
SETTINGS = ATTEMPT + "/settings.json"
SIGNALS = ATTEMPT + "/signals"
REPORTS = ROOT + "/reports"  # to the host
CONFIG = ROOT + "/config"
HOME = ROOT + "/home"
LOGS = ROOT + "/logs"
NETWORK = ROOT + "/network"  # from the host: this node's settings, and copies of its plug-ins
OUTPUT = ROOT + "/output"
TMP = ROOT + "/tmp"
NOTES = TMP + "/notes"  # between the agents of a node
WORK = ROOT + "/work"
BORROWED = ROOT + "/borrowed"  # read-only; a link into it stands for a file of the host's until the run writes to it
UNFROZEN = ROOT + "/unfrozen"  # copies of code from outside the bundle, each below this at its own path
CLAIMS = ROOT + "/claims"  # which run wrote which of the host's files
ENDED = ROOT + "/ended"  # from the host: when those runs ended
HUGGING_FACE = HOME + "/.cache/huggingface"
