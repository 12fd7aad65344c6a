"""What a file keeps when it is written again."""
import os
import sys
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from common.files import write_text
from torch_geometric_tgcn.files import replacing, write_tensors

pytestmark = pytest.mark.skipif(sys.platform == 'win32', reason='needs modes')
WRITERS = [lambda file: write_tensors(file, {'x': torch.ones(2)}, {}),
           lambda file: write_text(file, 'new')]


@pytest.fixture
def file(tmp_path):
    (tmp_path / 'file').write_bytes(b'old')
    return tmp_path / 'file'


@pytest.mark.parametrize('write', WRITERS)
@pytest.mark.parametrize('mode', [0o600, 0o640, 0o666])
def test_the_old_mode_stays(write, mode, file):
    file.chmod(mode)
    write(file)
    assert file.stat().st_mode & 0o777 == mode and file.read_bytes() != b'old'


@pytest.mark.parametrize('write', WRITERS)
def test_a_new_file_gets_the_usual_mode(write, file):
    write(new := file.with_name('new'))
    assert new.stat().st_mode == file.stat().st_mode


def test_no_one_else_can_read_the_replacement_of_a_private_file(file):
    file.chmod(0o600)
    with replacing(file) as partial:
        assert partial.stat().st_mode & 0o077 == 0


def test_the_old_owner_and_group_stay(file):
    if os.geteuid() != 0:
        pytest.skip('only root can give a file away')
    os.chown(file, 1234, 5678)
    WRITERS[0](file)
    assert (file.stat().st_uid, file.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize('before, after', [(0o664, 0o644), (0o640, 0o600)])
def test_another_group_gets_only_what_everyone_had(before, after, file):
    if os.geteuid() != 0:
        pytest.skip('only root can give a file away')
    os.chown(file, -1, 5678)
    file.chmod(before)
    with mock.patch('os.chown', side_effect=PermissionError):
        WRITERS[0](file)
    assert file.stat().st_mode & 0o777 == after


def test_a_share_that_refuses_chmod_gets_the_file(file):
    with mock.patch('pathlib.Path.chmod', side_effect=PermissionError):
        WRITERS[0](file)
    assert load_file(file)['x'].tolist() == [1, 1]
    assert list(file.parent.iterdir()) == [file]
