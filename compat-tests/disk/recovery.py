"""What an operator sees and does, as docs/recovery.md has it."""

import shutil

BAD_DATA_DIRECTORY = 3


def last_words(server):
    """Waits until the server has stopped for its disk, and returns its error."""
    code = server.wait()
    server.kill()
    last = server.log().splitlines()[-1]
    assert (code, " ERROR " in last) == (BAD_DATA_DIRECTORY, True), f"exit code {code}: {last}"
    return last


def directories(server):
    return [server.data_dir / "ironkeeper-tree", server.data_log_dir / "ironkeeper-log"]


def back_up(server, backup):
    for directory in directories(server):
        shutil.copytree(directory, backup / directory.name)
    return backup


def restore(server, backup):
    for directory in directories(server):
        shutil.rmtree(directory)
        shutil.copytree(backup / directory.name, directory)


def rebuild_member(ensemble, sid):
    server = ensemble[sid]
    for directory in directories(server):
        directory.rename(directory.with_suffix(".damaged"))
        shutil.rmtree(directory.with_name("version-2"))
    before = len(server.catch_ups())
    ensemble.start(sid)
    assert len(server.catch_ups()) > before
