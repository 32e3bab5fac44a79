"""A disk that really fills, and one that really loses its power. Mounting them needs root.

A power cut keeps what ext4 has written at one moment. Disks that reorder writes are untested.
"""

import os
import shutil

import pytest
from support.depth import sample
from support.programs import shell
from support.pulls import AFTER, BEFORE, JOB, check_recovery, owners_files, prepare_pull
from support.world import FOUR

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk")
PAGE = 4096


@pytest.fixture
def mount():
    mounted = []

    def mount(folder, *options):
        while folder in mounted:
            shell("umount", mounted.pop())
        if (done := shell("mount", *options, folder, code=None)).returncode:
            pytest.skip(f"this machine mounts no such disk: {done.stderr}")
        mounted.append(folder)

    yield mount
    for folder in mounted:
        shell("umount", folder)


def test_a_pull_recovers_from_a_full_disk_at_every_level(shared, mount, tmp_path, record_property):
    world = shared(prepare_pull)
    saved, disk = world.save(tmp_path / "saved"), world.vault.parent
    mount(disk, "-t", "tmpfs", "-o", "size=2m", "tmpfs")
    for pages in sample(range(200), step=8):
        shell("sh", "-c", 'rm -rf "$0"/*/ "$1"/.hermes "$1"/remote.git', disk, world.root)
        shell("cp", "-a", f"{saved}/.", world.root)
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - pages * PAGE))
        done = world.run(*JOB, code=None)
        print(pages, "pages free:", done)
        for name, text in owners_files(world).items():
            assert text in (BEFORE.get(name), AFTER.get(name), "Mine\n"), f"{name} is cut off"
        (disk / "filler").unlink()
        check_recovery(world)
        if done.returncode == 0:
            break
    assert done.returncode == 0 and pages > 20
    record_property("levels", pages + 1)


class Disk:
    """An ext4 disk in a file, with the vault on it."""

    def __init__(self, world, mount, folder):
        self.world, self.mount, self.image = world, mount, folder / "disk.img"
        shell("truncate", "-s", "16M", self.image)
        shell("mkfs.ext4", "-q", "-d", world.vault.parent, self.image)
        self.mount(world.vault.parent, "-o", "loop", self.image)

    def cut_power(self):
        """Keep what has reached the disk once the journal has been written, as it is after 5 s."""
        with open(self.world.vault.parent / "journal", "w") as file:
            os.fsync(file.fileno())
        self.image = shutil.copy(self.image, f"{self.image}.cut")
        self.mount(self.world.vault.parent, "-o", "loop", self.image)
        self.world.git("fsck", "--no-dangling")


def test_commits_survive_a_power_cut(world, mount, tmp_path):
    disk = Disk(world, mount, tmp_path)
    for entry in FOUR[:2]:
        world.learn(entry)
        world.run("sync")
        disk.cut_power()
        assert entry in world.git("show", "HEAD:_hermes/USER.md")
        world.assert_idle()


def test_a_pull_survives_a_power_cut(shared, mount, tmp_path):
    world = shared(prepare_pull)
    disk = Disk(world, mount, tmp_path)
    world.run(*JOB)
    disk.cut_power()
    check_recovery(world)
