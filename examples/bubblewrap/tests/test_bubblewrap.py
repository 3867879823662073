import shutil

import pytest

from shinobi.testing import BackendContract


class TestBubblewrap(BackendContract):
    backend = "bubblewrap"

    def test_the_rest_of_the_host_is_hidden(self, tmp_path):
        (tmp_path / "private").write_text("")
        assert self.run(f"test ! -e {tmp_path}/private").success

    def test_the_network_is_a_setting(self, monkeypatch):
        def namespace():
            return self.run("readlink /proc/self/ns/net").stdout

        own = namespace()
        monkeypatch.setenv("SHINOBI_BUBBLEWRAP__NETWORK", "true")
        assert own != namespace() == namespace()


@pytest.mark.skipif(not shutil.which("sbatch"), reason="no Slurm")
class TestUnderSlurm(BackendContract):
    backend = "slurm+bubblewrap"
