"""The use cases that need only the database: status, stop and delete."""

from collections.abc import Iterator

from tuner.storage import Store, StudyStatus


def poll_statuses(storage: str, name: str | None) -> Iterator[list[StudyStatus]]:
    """Yield the current status of study `name`, or of all studies if it is None, indefinitely."""
    with Store(storage, create=False) as store:
        study = None if name is None else store.get_study(name)
        while True:
            yield store.list_statuses() if study is None else [study.get_status()]


def stop_study(storage: str, name: str) -> StudyStatus:
    with Store(storage, create=False) as store:
        study = store.get_study(name)
        study.stop()
        return study.get_status()


def delete_study(storage: str, name: str) -> StudyStatus:
    """Delete study `name`, and return its last status."""
    with Store(storage, create=False) as store:
        study = store.get_study(name)
        status = study.get_status()
        study.delete()
        return status
