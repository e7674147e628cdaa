"""Serves optuna-dashboard for a database, in this process."""

from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from tuner.errors import InvalidInputError, Option
from tuner.report.dashboard import StudyArtifacts
from tuner.service.request_guard import RequestGuard, is_fixed_host
from tuner.storage import Store


class DashboardServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True  # A browser's idle connection must not block shutdown.
    request_queue_size = 64


class _SilentRequestHandler(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing: the page polls, so an access log would hide errors."""


def open_dashboard(
    storage: str, host: str, port: int, allowed_hosts: Iterable[str] = ()
) -> DashboardServer:
    """Return a server that is bound to `port` (any free port for 0) and is not yet serving.

    A missing database is created, so that the dashboard can start before the first study.
    """
    with Store(storage) as store:
        if store.is_temporary:
            raise InvalidInputError(
                t"an in-memory database has no studies. Pass {Option('storage')}."
            )
        optuna_storage = store.make_optuna_storage()
    delete_rows = optuna_storage.delete_study

    def delete_study(study_id: int) -> None:
        """Erase the study's training table too. Optuna deletes only its own rows."""
        delete_rows(study_id)
        with Store(store.database_url, create=False) as reopened_store:
            reopened_store.erase_deleted_studies()

    optuna_storage.delete_study = delete_study  # type: ignore[method-assign]
    application = RequestGuard(
        optuna_dashboard.wsgi(optuna_storage, StudyArtifacts(optuna_storage)),
        [*allowed_hosts] if is_fixed_host(host) else [*allowed_hosts, host],
    )
    try:
        return make_server(host, port, application, DashboardServer, _SilentRequestHandler)
    except OSError as error:
        raise InvalidInputError(
            t"cannot listen on {host}:{port}: {error.strerror}. "
            t"Pass another {Option('port')} or {Option('host')}."
        ) from error
