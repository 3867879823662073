"""What of the host a runtime is told to show, with no engine."""

from pathlib import Path

import pytest

from kit import make_table, sh
from published import write
from shinobi import DatasetAccess, ParamMeta, ParamPattern, ParamSegment
from shinobi.backends import get_backend, register
from shinobi.builtin.native import NativeRuntime
from shinobi.exceptions import BackendError

READ_ONLY = {"writable": False}


@pytest.fixture
def seen():
    """Runs a cab, and gives a function that says how a path was mounted: "rw", "ro" or None."""
    mounts = []

    @register
    class Noting(NativeRuntime):
        name, capabilities = "noting", frozenset({"images", "read-only inputs"})

        def wrap(self, job):
            mounts[:] = job.mounts
            return job

    def mode(path):
        around = [mount for mount in mounts if Path(path).absolute().is_relative_to(mount.target)]
        return ("rw" if around[-1].writable else "ro") if around else None

    def run(cab, **inputs):
        assert cab(backend="noting", **inputs).success
        return mode

    return run


def test_a_dataset_that_is_declared_to_be_read_is_read_only(seen, tmp_path):
    ms = make_table(tmp_path / "far/obs.ms")
    cab = sh("true", {"ms": "MS"}, dataset_accesses=[DatasetAccess(field="ms", mode="read")])
    assert seen(cab, ms=ms)(ms) == "ro"


def test_a_dynamically_named_input_may_be_read_only(seen, tmp_path):
    attrs = {"load": ParamMeta(dtype="File", writable=False)}
    pattern = ParamPattern(segments=[ParamSegment(regex="G"), ParamSegment(attrs=attrs)])
    gains = write(tmp_path / "far/gains", "")
    assert seen(sh("true", input_patterns=[pattern]), **{"G.load": gains})(gains) == "ro"


@pytest.mark.usefixtures("seen")
def test_a_system_directory_is_never_hidden():
    with pytest.raises(BackendError, match="/usr can't be mounted over the image's own"):
        # Not as a step, which would read all of it for its key.
        get_backend("noting").run(sh("true", {"d": "Directory"}), ["true"], {"d": Path("/usr")})


def test_a_dataset_in_the_home_directory_brings_only_its_flag_versions(seen):
    ms, flags = make_table(Path.home() / "obs.ms"), Path.home() / "obs.ms.flagversions"
    flags.mkdir()
    mode = seen(sh("true", {"ms": "MS"}), ms=ms)
    assert (mode(ms), mode(flags), mode(Path.home())) == ("rw", "rw", None)


def test_a_link_inside_a_subtable_is_followed(seen, tmp_path):
    target = write(tmp_path / "far/rows", "")
    make_table("obs.ms")
    (make_table("obs.ms/ANTENNA") / "table.f0").symlink_to(target)
    assert seen(sh("true", {"ms": "MS"}), ms="obs.ms")(target) == "rw"


def test_a_read_only_input_leaves_the_rest_of_the_workspace_writable(seen):
    sky = write("models/sky", "")
    mode = seen(sh("true", {"sky": "File"}, meta={"sky": READ_ONLY}), sky=sky)
    assert (mode(sky), mode("models/new")) == ("ro", "rw")


@pytest.mark.parametrize("read_only", ["a", "b"])
def test_a_path_that_is_given_twice_is_writable_if_either_is(seen, tmp_path, read_only):
    path = write(tmp_path / "far/sky", "")
    cab = sh("true", {"a": "File", "b": "File"}, meta={read_only: READ_ONLY})
    assert seen(cab, a=path, b=path)(path) == "rw"


def test_a_table_that_is_named_as_text_is_mounted(seen, tmp_path):
    ms = make_table(tmp_path / "far/obs.ms")
    assert seen(sh("true", {"vis": "str"}), vis=str(ms))(ms) == "rw"


def test_a_script_in_the_command_is_mounted_read_only(seen, tmp_path):
    script = write(tmp_path / "far/reduce.sh", "true")
    assert seen(sh("true").model_copy(update={"command": f"sh {script}"}))(script) == "ro"
