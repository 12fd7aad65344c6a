import pytest

from common import cli
from common.store import Store


def test_store_serves_only_the_same_settings(tmp_path):
    file = tmp_path / 'a.jsonl'
    first, second = Store(file), Store(file)
    assert first.get({'lr': 1, 'run': 0}, lambda: {'test': 1}) == {'test': 1}
    assert second.get({'lr': 2, 'run': 0}, lambda: {'test': 2}) == {'test': 2}
    with pytest.raises(ZeroDivisionError):
        second.get({'lr': 3}, lambda: 1 / 0)
    # As a Windows editor would save it.
    file.write_text(file.read_text() + '\n', 'utf-8-sig', newline='\r\n')
    resumed = Store(file)
    assert [resumed.get({'run': 0, 'lr': lr}, None)['test']
            for lr in (1, 2)] == [1, 2]
    assert {'lr': 3} not in resumed


@pytest.mark.parametrize('text, message', [('{"format": 1, "sett', 'line 1'),
                                           ('{"format": 2}', 'upgrade'),
                                           ('{"format": 1, "settings": {}}',
                                            'line 1')])
def test_store_refuses_what_it_cannot_read(tmp_path, text, message):
    (tmp_path / 'a.jsonl').write_text(text)
    with pytest.raises(cli.UsageError, match=message):
        Store(tmp_path / 'a.jsonl')
