"""Real JupyterLab, started by `workbench lab`, in real Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
#: Seconds. A busy machine is no failure.
PATIENCE = 120
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 500)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def lab_server(folder, *arguments):
    """Gives the address. All that Jupyter keeps goes into the folder, and the notebooks into its `notebooks`."""
    for name, settings in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(folder / place) for name, place in places.items()}
    flags = [
        "--no-browser",
        "--expose-app-in-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "workbench", "lab", *arguments, "--dir", str(folder / "notebooks"), *flags]
    token = environment["JUPYTER_TOKEN"] = secrets.token_hex(16)
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in (folder / "log").read_text():
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        info = json.loads(next((folder / "runtime").glob("jpserver-*.json")).read_text())
        yield f"http://127.0.0.1:{info['port']}/?token={token}"
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


class Lab:
    """A page on the notebook that the server opens by default, which is the tour unless it was given a model."""

    def __init__(self, browser, address, width=1400, height=1000):
        self.page = browser.new_context(viewport={"width": width, "height": height}).new_page()
        self.page.set_default_timeout(PATIENCE * 1000)
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(address)
        self.widget = self.page.locator(".wb-widget").first
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_function(
            """() => {
                const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
                return kernel?.status === "idle" && kernel.connectionStatus === "connected";
            }"""
        )
        self.page.evaluate(
            "() => { window.notebook = jupyterapp.shell.currentWidget.content; jupyterapp.shell.collapseLeft() }"
        )

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def run_cell(self, index, source=None):
        """Run the code cell with this index among the code cells, and give its element."""
        position = self.page.evaluate(
            """([index, source]) => {
                const cell = notebook.widgets.filter((cell) => cell.model.type === "code")[index];
                if (source !== null) cell.model.sharedModel.setSource(source);
                return (notebook.activeCellIndex = notebook.widgets.indexOf(cell));
            }""",
            [index, source],
        )
        self.command("notebook:run-cell")
        cell = self.page.locator(".jp-Notebook .jp-Cell").nth(position)
        failure = cell.locator('[data-mime-type="application/vnd.jupyter.stderr"]', has_text="Traceback")
        assert not failure.count(), failure.inner_text()
        return cell

    def show(self, expression, setup=""):
        """Put the widget of a new session `s` in the first code cell."""
        self.run_cell(0, f"import workbench as wb\n{setup}\ns = {expression}\ns")
        expect(self.widget.locator(".wb-side-slot .wb-tabs")).to_be_visible()
        return self.widget

    def settle(self):
        expect(self.page.locator(".wb-widget[data-busy]")).to_have_count(0)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def click(self, name):
        self.widget.get_by_role("button", name=name, exact=True).click()
        self.settle()

    def tab(self, name):
        self.widget.get_by_role("tab", name=name).click()
        self.settle()

    def pick(self, pass_name):
        self.widget.locator(f'[data-pass="{pass_name}"]').click()
        self.settle()
