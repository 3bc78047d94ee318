import pytest
from cli_job import Job


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Job(capsys)
