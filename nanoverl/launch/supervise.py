"""The launcher's work while verl runs: keep the metrics, show progress, watch the nodes, pass on a request to stop."""

import contextlib
import json
import os
import shutil
import signal
import time
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from nanoverl.config.cluster import is_local, slurm_allocation, spans_slurm_nodes
from nanoverl.driver import Driver
from nanoverl.errors import Interrupted, RunError
from nanoverl.launch.console import Progress, say, tell_findings
from nanoverl.launch.hooks import Hooks
from nanoverl.launch.ray_options import ray_home, set_ray_options
from nanoverl.launch.signals import Signals
from nanoverl.launch.slurm import Cluster, slurm_cluster
from nanoverl.plugin import driver as in_driver
from nanoverl.report.diagnosis import grave_findings
from nanoverl.runs.folder import LOG, SERVER_WEIGHTS, STOP
from nanoverl.runs.metrics import MetricsLog

POLL_SECONDS = 0.1
HOOK_SECONDS = 1
LOST_NODE_SECONDS = 3  # the trainer may fail a moment before the cause is known
_OWN_FEED = ".metrics-feed.jsonl"


class Follower:
    """Follows a file that another process is writing, and that need not exist yet."""

    def __init__(self, path: Path, *, from_start: bool = False):
        self.path = path
        self.position = path.stat().st_size if path.exists() and not from_start else 0

    def new_lines(self) -> list[str]:
        """The whole lines that were added since the last call."""
        try:
            with self.path.open("rb") as file:  # anew each time: on NFS, that shows another machine's writes
                file.seek(self.position)
                lines = file.read().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        self.position += sum(len(line) + 1 for line in lines)
        return [line.decode(errors="replace") for line in lines]


class Recorder:
    """Metrics come through verl's `file` logger, which both trainers have, but which starts its file anew each time."""

    def __init__(self, config: DictConfig, metrics: MetricsLog, progress: Progress, told: set[str], verbose: bool):
        self.metrics, self.progress, self.told = metrics, progress, told
        self.settings = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        self.feed = Follower(metrics_feed(config), from_start=True)
        self.feed.path.unlink(missing_ok=True)
        self.log = Follower(metrics.path.with_name(LOG)) if verbose else None
        self.validates_first = config.trainer.get("val_before_train")

    def is_training(self) -> bool:
        return self.feed.position > 0 or (not self.validates_first and self.feed.path.exists())

    def update(self) -> None:
        for line in self.log.new_lines() if self.log else ():
            say(line)
        for row in feed_rows(self.feed):
            self.metrics.add(row)
            self.progress.show(row)
            if "timing_s/step" in row:
                self.progress.foresee(self.metrics.rows)
            tell_findings(grave_findings(self.metrics.rows, self.settings), self.told)

    def close(self) -> None:
        self.update()
        if self.feed.path.name == _OWN_FEED:
            self.feed.path.unlink(missing_ok=True)


def feed_rows(feed: Follower) -> list[dict[str, Any]]:
    return [{"step": entry["step"], **entry["data"]} for entry in map(json.loads, feed.new_lines())]


def metrics_feed(config: DictConfig) -> Path:
    """Where verl would write it, if the user asked for that logger too."""
    trainer = config.trainer
    if "file" not in trainer.logger:
        return Path(trainer.default_local_dir, _OWN_FEED)
    folder = Path(os.environ.get("VERL_FILE_LOGGER_ROOT", ".")).expanduser() / trainer.project_name
    feed = Path(os.environ.get("VERL_FILE_LOGGER_PATH") or folder / f"{trainer.experiment_name}.jsonl").absolute()
    feed.parent.mkdir(parents=True, exist_ok=True)
    return feed


def supervise(
    config: DictConfig, variables: dict[str, str], driver: Driver, recorder: Recorder, hooks: Hooks, signals: Signals
) -> None:
    """Returns when verl has finished, or has stopped on request."""
    run = Path(config.trainer.default_local_dir)
    config.trainer.logger = list(dict.fromkeys([*config.trainer.logger, "file"]))
    with contextlib.ExitStack() as stack:
        stack.callback(recorder.close)
        stack.callback(shutil.rmtree, run / SERVER_WEIGHTS, ignore_errors=True)
        cluster = None
        if spans_slurm_nodes(config) and (job := slurm_allocation()):
            cluster = stack.enter_context(slurm_cluster(config, job, run / LOG))
        stack.callback(driver.process.terminate)
        try:
            while cluster and not cluster.is_ready():
                time.sleep(POLL_SECONDS)
            if cluster and cluster.servers:
                config.nanoverl.servers.urls = cluster.servers
            variables = variables | {"VERL_FILE_LOGGER_PATH": str(recorder.feed.path)}
            set_ray_options(config, variables, driver.scratch, cluster.address if cluster else None)
            driver.end_with(in_driver.train, config, ray_home(driver.scratch) if is_local(config) else {}, run / LOG)
            _watch(run, driver, cluster, recorder, hooks, signals)
        except RunError:
            if signal.SIGTERM in signals.received:  # Slurm and systemd send it to Ray's processes too
                raise Interrupted(
                    "terminated. The same command resumes from the last checkpoint", signal.SIGTERM
                ) from None
            raise
        finally:
            signals.step_at_stake = False


def _watch(
    run: Path, driver: Driver, cluster: Cluster | None, recorder: Recorder, hooks: Hooks, signals: Signals
) -> None:
    asked, hooks_due = False, 0.0
    while not _has_ended(driver, cluster):
        recorder.update()
        signals.step_at_stake = recorder.is_training()
        if signals.received and not asked:
            asked = True
            (run / STOP).touch()
            say("Finishing the step, to save and exit. A second Ctrl-C exits at once.")
        if time.monotonic() > hooks_due:
            hooks.advance(recorder.metrics.rows)
            hooks_due = time.monotonic() + HOOK_SECONDS
        time.sleep(POLL_SECONDS)


def _has_ended(driver: Driver, cluster: Cluster | None) -> bool:
    try:
        return driver.has_ended() or not (cluster is None or cluster.is_ready())
    except RunError:
        if cluster and driver.process.returncode:
            time.sleep(LOST_NODE_SECONDS)
            cluster.is_ready()
        raise
