"""Which mount points a job makes before its containers start."""

from runpack.base.shell import ScriptPath
from runpack.paths.mounts import Mount, nested_points


def test_a_layer_inside_a_layer_gets_its_point_in_the_bind_below_both():
    code = Mount(ScriptPath("run", "work/lora"), "/home/me/lora")
    venv = Mount(ScriptPath("store", "a"), "/home/me/lora/.venv", is_layer=True)
    torch = Mount(ScriptPath("store", "b"), "/home/me/lora/.venv/lib/torch", is_layer=True)

    assert list(nested_points([code, venv, torch])) == [(code, ".venv", venv), (code, ".venv/lib/torch", torch)]
