"""What the job script must know in order to bring each node's network settings and plug-ins to its containers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from runpack.agent.network import names
from runpack.base.shell import library, quote
from runpack.job.plan.plan import Plan

_LEADS_TO_FILES = re.compile(f"{names.NAMES_A_PLUGIN}|{names.NAMES_A_FILE}|{names.PROVIDERS}|LD_LIBRARY_PATH")


def shell_functions() -> str:
    """network.sh, with the patterns that it shares with the agent."""
    patterns = _export(NAMES=names.OF_THE_NETWORK, OTHERS=f"{names.OF_SOMETHING_ELSE}|{names.SECRET}")
    return f"{library('runpack.job.plan', 'network.sh')}\n{patterns}\n"


def lines(plan: Plan) -> Iterator[str]:
    """For `main`, before the site's set-up."""
    request, script = plan.request, plan.request.recipe.script
    if script and "ALL" not in (script.options.get("export") or "ALL").upper().split(","):
        yield "forget_network"
    has_gpus = bool(request.shape.gpus_per_node or script)
    yield _export(GPUS="yes" * has_gpus, FILES="yes" * request.is_own, CHOSEN="\n".join(_chosen(plan)))


def _export(**values: str) -> str:
    return " ".join(["export", *(f"RUNPACK_NETWORK_{name}={quote(value)}" for name, value in values.items())])


def _chosen(plan: Plan) -> list[str]:
    """The settings that name files of the host. Those of someone else's bundle get it none."""
    request = plan.request
    steps = [step.env | request.flags.env for step in plan.rendered.steps]
    settings = (item for env in (steps if request.is_own else [request.site.env]) for item in env.items())
    return list(
        dict.fromkeys(f"{n}={value}" for n, value in settings if _LEADS_TO_FILES.fullmatch(n) and "\n" not in value)
    )
