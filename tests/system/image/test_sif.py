"""An existing image is frozen by its content."""

import hashlib

import pytest

FAST = ("--mksquashfs-args", "-comp zstd -Xcompression-level 1")


@pytest.fixture
def sandbox(builder, user):
    """A root file system with the system's Python."""
    builder.venv(python="/usr/bin/python3")
    base = builder.path(builder.freeze().image.base)
    user.run("unsquashfs", "-o", "4096", "-d", "root", "-excludes", base, "usr/lib/gcc", "usr/include")
    return user.dir / "root"


def test_a_sif_is_described_by_its_own_python_and_read_only_once(builder, user, sandbox):
    builder.install(sandbox / "opt/packages", "torch", "2.1+cu121")
    user.write(sandbox / "opt/packages/torch/version.py", "__version__ = '2.1+cu121'\ncuda: str = '12.1'\n")
    user.write(sandbox / "opt/packages/torch/lib/libtorch_python.so", b"\0sm_90\0sm_70 sm_90a compute_90\0asm_1\0")
    user.write(sandbox / ".singularity.d/env/90-environment.sh", "export PYTHONPATH=/opt/packages\n")
    user.run("singularity", "build", *FAST, "my image.sif", sandbox)
    file = user.dir / "my image.sif"
    frozen = builder.freeze(file.name)
    assert frozen.image.base.sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    assert frozen.requirements == "torch==2.1+cu121\n"
    assert (frozen.image.torch.cuda, frozen.image.torch.has_torchrun) == ("12.1", False)
    assert frozen.image.torch.gpu_architectures == ("sm_70", "sm_90a", "compute_90")
    assert (
        {"/opt", "/usr"}
        <= set(frozen.image.own_folders)
        <= {"/.singularity.d", "/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"}
    )
    again = builder.freeze(file.name)
    assert (again.tasks, again.image) == ([], frozen.image)

    file.write_bytes(file.read_bytes()[:100_000])
    assert "is cut short" in builder.refusal(file.name)
    assert builder.run(frozen.image, frozen.image.python, "-c", "import torch; print(torch.version)") == "2.1+cu121"


def test_a_sif_with_no_python_is_refused(builder, user, sandbox):
    for python in sandbox.glob("usr/bin/python*"):
        python.unlink()
    user.run("singularity", "build", *FAST, "bare.sif", sandbox)
    assert "has no Python 3.7 or newer" in builder.refusal("bare.sif")


def test_what_is_not_an_image_is_named(builder, user):
    user.write("text.sif", "hello")
    assert "is not a SIF image" in builder.refusal("text.sif")
    assert "missing.sif is not a file" in builder.refusal("missing.sif")
    assert 'cannot use the image "hots"' in builder.refusal("hots")
