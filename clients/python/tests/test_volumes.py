import pytest

import sluice


def test_a_volume_outlives_its_sandbox(client: sluice.Client) -> None:
    written = client.run("open('out/n', 'w').write('42')", volumes=[{"name": "kept", "path": "out", "write": True}])
    assert [(use.version, use.committed) for use in written.volumes] == [(1, True)]
    with client.session(volumes=[{"name": "kept", "path": "/mnt/in"}]) as session:
        assert session.run("int(open('/mnt/in/n').read())").value == "42"
        assert session.run("open('/mnt/in/n', 'w')").status == "failed"
    assert [(volume.name, volume.size) for volume in client.volumes("kept")] == [("kept", 2)]
    client.delete_volume("kept")
    with pytest.raises(sluice.Refused, match="no volume"):
        client.delete_volume("kept")
