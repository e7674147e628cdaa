import json
import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import optuna
import optuna_dashboard
import psutil
import psycopg
from optuna_dashboard import get_note, save_note

from tests.browser import browser, open_page_fixture  # noqa: F401
from tests.cli.commands import run_tuner, start_tuner, wait_for_exit
from tests.network import forward_port
from tests.postgres import PASSWORD
from tuner.service.dashboard import open_dashboard

MARKUP = "<b>![x](x) *y* $z$ ```"
PRUNED_STUDY = """data = "loans.csv"
target = "repaid"
estimator = "LogisticRegression"
strategy = "grid"
pruner = "median"
repeats = 1
[space]
alpha = [1.0, 3.0, 10.0, -1.0]
"""


def tune_loans(storage, trials=12, name="loans"):
    flags = ["--target", "repaid", "--repeats", "1", "--plain", "--out", "out", "--overwrite"]
    run = run_tuner(
        "tune", "loans.csv", *flags, "--trials", trials, "--name", name, "--storage", storage
    )
    assert run.exit_code == 0, run.stderr


@contextmanager
def serve_dashboard(storage, application=None, allowed_hosts=()):
    with open_dashboard(storage, "127.0.0.1", 0, allowed_hosts) as server:
        server.set_app(application or server.get_app())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fetch_text(url, **options):
    with build_opener(ProxyHandler({})).open(Request(url, **options), timeout=120) as response:
        return response.read().decode()


def fetch_study(url):
    return json.loads(fetch_text(f"{url}/api/studies/1"))


def test_the_verdict_and_the_tree_come_from_the_database_alone(storage_url, loans):
    with serve_dashboard(storage_url) as url:
        assert json.loads(fetch_text(f"{url}/api/studies")) == {"study_summaries": []}
        tune_loans(storage_url)
        study = fetch_study(url)
        (artifact,) = study["artifacts"]
        image = fetch_text(f"{url}/artifacts/1/{artifact['artifact_id']}")
        importances = json.loads(fetch_text(f"{url}/api/studies/1/param_importances"))
    assert study["objective_names"] == ["roc_auc"]
    sortable = {attr["key"]: attr["sortable"] for attr in study["union_user_attrs"]}
    assert all(sortable[key] for key in ("standard_error", "leaves", "depth", "seconds"))
    assert "worker" in sortable
    assert "the tuned tree's ROC AUC is" in study["note"]["body"]
    assert image.startswith("<svg") and "income &lt;=" in image
    assert "max_depth" in {entry["name"] for entry in importances["param_importances"][0]}


def test_failures_and_the_folds_of_a_pruned_study_are_shown(sqlite_url, loans):
    Path("study.toml").write_text(PRUNED_STUDY)
    assert run_tuner("tune", "study.toml", "--storage", sqlite_url).exit_code == 0
    with serve_dashboard(sqlite_url) as url:
        study = fetch_study(url)
    by_state = {trial["state"]: trial for trial in study["trials"]}
    assert "'alpha' parameter" in str(by_state["Fail"]["user_attrs"])
    assert len(by_state["Complete"]["intermediate_values"]) == 5
    assert "tuned model" in study["note"]["body"] and study["artifacts"] == []


def test_resuming_replaces_the_verdict_and_keeps_user_notes(sqlite_url, loans):
    tune_loans(sqlite_url)
    optuna_study = optuna.load_study(study_name="loans", storage=sqlite_url)
    save_note(optuna_study, f"Before.\n\n{get_note(optuna_study)}After.")
    tune_loans(sqlite_url, trials=15)
    with serve_dashboard(sqlite_url) as url:
        study = fetch_study(url)
    note = study["note"]["body"]
    assert note.startswith("Before.") and note.endswith("After.")
    assert re.findall(r"from (\d+) trials", note) == ["15"]
    assert len(study["artifacts"]) == 1


def test_the_verdict_is_stored_despite_a_lost_connection(postgres_url, loans, monkeypatch):
    def disconnect_and_save(*arguments):
        with psycopg.connect(postgres_url.replace("+psycopg", "")) as connection:
            terminated = connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            assert terminated.fetchall()
        save_note(*arguments)

    monkeypatch.setattr("tuner.report.dashboard.save_note", disconnect_and_save)
    tune_loans(postgres_url, trials=2)
    with serve_dashboard(postgres_url) as url:
        assert "the tuned tree's ROC AUC is" in fetch_study(url)["note"]["body"]


def test_a_study_with_a_tree_can_be_deleted_in_the_dashboard(sqlite_url, loans):
    tune_loans(sqlite_url)
    with serve_dashboard(sqlite_url) as url:
        headers = {"Content-Type": "application/json"}
        fetch_text(f"{url}/api/studies/1", method="DELETE", data=b"{}", headers=headers)
    assert optuna.get_all_study_names(sqlite_url) == []


def get_status_code(url, method, headers):
    try:
        fetch_text(url, method=method, headers=headers)
    except HTTPError as error:
        with error:
            return error.code
    return 200


def test_requests_from_other_sites_are_refused(sqlite_url):
    refused_headers = [
        {"Host": "other.example"},
        {"Host": "other.example:8080", "Origin": "http://other.example:8080"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "[malformed"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ]
    with serve_dashboard(sqlite_url, allowed_hosts=["tuner.example"]) as url:
        optuna.create_study(storage=sqlite_url, study_name="protected")
        for headers in refused_headers:
            for method in ("GET", "DELETE"):
                assert get_status_code(f"{url}/api/studies/1", method, headers) == 403, headers
    assert optuna.get_all_study_names(sqlite_url) == ["protected"]


def test_tunnels_published_ports_and_allowed_hosts_are_accepted(sqlite_url):
    hosts = ["localhost:9000", "127.0.0.1:18080", "[::1]:9000", "0.0.0.0:8080", "Tuner.example"]
    accepted_headers = [{"Host": host, "Origin": f"http://{host}"} for host in hosts] + [
        {"Origin": "https://tuner.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ]
    with serve_dashboard(sqlite_url, allowed_hosts=["tuner.example"]) as url:
        for headers in accepted_headers:
            assert get_status_code(f"{url}/api/studies", "GET", headers) == 200, headers


def test_a_study_deleted_in_a_browser_is_erased(sqlite_url, loans, open_page):
    loans.rename(columns={"income": "confidential"}).to_csv("loans.csv", index=False)
    tune_loans(sqlite_url, trials=2)
    path = Path(sqlite_url.removeprefix("sqlite:///"))
    assert b"confidential" in path.read_bytes()
    with serve_dashboard(sqlite_url) as url, forward_port(int(url.rpartition(":")[2])) as tunnel:
        page = open_page(f"http://localhost:{tunnel.port}/dashboard").page
        page.get_by_label("delete study").click()
        with page.expect_response(lambda response: response.request.method == "DELETE") as event:
            page.get_by_role("button", name="Yes").click()
        assert event.value.status == 204
        page.close()
        assert not any(b"confidential" in file.read_bytes() for file in path.parent.glob("*.db*"))


def test_the_views_render_in_a_browser(storage_url, loans, open_page):
    tune_loans(storage_url)
    with serve_dashboard(storage_url) as url:
        visit = open_page(f"{url}/dashboard/studies/1")
        for graph in ("plot-history", "graph-hyperparameter-importances", "graph-timeline"):
            visit.page.locator(f"#{graph} .trace").first.wait_for(state="attached")
        image = visit.page.locator("img[src*='/artifacts/']").first
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 200
        visit.page.locator("a[href$='/analytics']").click()
        visit.page.locator("#graph-contour .contour").first.wait_for(state="attached")
        visit.page.close()
    assert visit.errors == []


def test_optuna_dashboard_alone_shows_the_note_with_names_as_text(sqlite_url, loans, open_page):
    loans.rename(columns={"income": MARKUP}).to_csv("loans.csv", index=False)
    tune_loans(sqlite_url)
    with serve_dashboard(sqlite_url, optuna_dashboard.wsgi(sqlite_url)) as url:
        visit = open_page(f"{url}/dashboard/studies/1/note")
        assert f"{MARKUP} <=" in visit.page.locator("pre").inner_text()
        assert visit.page.locator("img").count() == 0
        assert "[//]" not in visit.page.locator("body").inner_text()
        visit.page.close()
    assert visit.errors == []


def test_the_command_listens_on_loopback_and_never_shows_the_password(postgres_url):
    process = start_tuner("dashboard", "--port", 0, TUNER_STORAGE=postgres_url)
    try:
        startup_line = process.stderr.readline()
        url = re.search(r"http://127\.0\.0\.1:\d+", startup_line)[0]
        output = startup_line + fetch_text(f"{url}/api/studies") + fetch_text(f"{url}/api/meta")
        server = psutil.Process(process.pid)
        listening = [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"]
        output += str([member.cmdline() for member in (server, *server.children(recursive=True))])
    finally:
        process.terminate()
        run = wait_for_exit(process)
    assert listening == ["127.0.0.1"]
    assert PASSWORD not in output + run.stdout + run.stderr
    assert run.exit_code == 0


def test_a_port_in_use_gives_an_error_that_names_the_flag(sqlite_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        run = run_tuner("dashboard", "--storage", sqlite_url, "--port", listener.getsockname()[1])
    assert "--port" in run.get_error_line()
