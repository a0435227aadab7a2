"""`nanoverl train`: check, run verl, and leave a run folder with a Hugging Face model."""

import contextlib
import json
import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from nanoverl.config import Composed
from nanoverl.errors import InputError, RunError, root_cause
from nanoverl.formats import write_text
from nanoverl.launch.check import check
from nanoverl.launch.check.folder import first_step, run_identity
from nanoverl.launch.console import Progress, before_and_after, output_to
from nanoverl.launch.environment import ray_settings
from nanoverl.launch.follow import following
from nanoverl.launch.inputs import locate_model
from nanoverl.runs.export import export_model
from nanoverl.runs.folder import locked, read_run, saved_step, write_run
from nanoverl.runs.metrics import MetricsLog, read_metrics
from nanoverl.runs.rollouts import drop_rollouts_after

_OWN_FEED = ".metrics-feed.jsonl"


def train(composed: Composed, *, verbose: bool = False) -> None:
    """This takes over the process: it sets environment variables, and redirects its output while verl runs."""
    report = check(composed, about_to_train=True)
    print(report.text(details=verbose), flush=True)
    report.raise_errors()
    config, run = report.config, Path(composed.config.trainer.default_local_dir).expanduser()
    start, evaluate_only = first_step(config), config.trainer.val_only
    steps = report.schedule.steps if report.schedule else None

    with locked(run):
        complete = steps is not None and start >= steps and not evaluate_only
        if complete and read_run(run).get("status") == "finished" and (run / "model").is_dir():
            print(f"{run} has already finished, at step {start}. For a new run, set another trainer.default_local_dir.")
        else:
            model = composed.config.actor_rollout_ref.model
            config.actor_rollout_ref.model.path = locate_model(model.path, config.nanoverl.model_revision, weights=True)
            write_text(run / "config.yaml", OmegaConf.to_yaml(composed.config))
            with _recording_status(run, trains=run_identity(composed.config), steps=steps):
                if not complete:
                    print(f"{f'Resuming from step {start}' if start else 'Starting'}. verl's log: {run / 'train.log'}")
                    _run_verl(config, run, start, steps, verbose)
                if not evaluate_only:
                    _export(config, run)
    if not evaluate_only:
        print(f"Model: {run / 'model'}")
    for line in before_and_after(read_metrics(run)):
        print(line)


@contextlib.contextmanager
def _recording_status(run: Path, **fields: object) -> Iterator[None]:
    write_run(run, "running", **fields)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the second
        write_run(run, "interrupted")
        raise
    except Exception as error:
        log = run / "train.log"
        with contextlib.suppress(OSError), log.open("a", errors="backslashreplace") as file:
            traceback.print_exc(file=file)
        cause = _cause(error, log)
        write_run(run, "failed", error=cause)
        raise (InputError if isinstance(error, InputError) else RunError)(f"{cause}\nThe full log is {log}") from error
    write_run(run, "finished")


def _cause(error: Exception, log: Path) -> str:
    cause = root_cause(error)
    if "no materializable trajectories" in cause:  # V1 only logs why it lost each rollout
        text = log.read_text(errors="replace").rpartition("Error in _run_prompt")[2]
        if lost := re.search(r"\) ([\w.]*(?:Error|Exception)\b.*)", text):
            return f"every rollout of the step failed: {lost[1]}"
    return cause


def _run_verl(config: DictConfig, run: Path, start: int, steps: int | None, verbose: bool) -> None:
    """Metrics come through verl's `file` logger, which both trainers have, but which starts its file anew each time."""
    feed = _metrics_feed(config, run)
    feed.unlink(missing_ok=True)
    config.trainer.logger = list(dict.fromkeys([*config.trainer.logger, "file"]))
    metrics, log = MetricsLog(run, start), run / "train.log"
    drop_rollouts_after(run, start)

    with output_to(log) as (out, err), contextlib.ExitStack() as stack:
        progress = Progress(out, err, start, steps)
        stack.callback(progress.bar.close)

        def record(line: str) -> None:
            entry = json.loads(line)
            row = {"step": entry["step"], **entry["data"]}
            metrics.add(row)
            progress.show(row)

        if feed.name == _OWN_FEED:
            stack.callback(feed.unlink, missing_ok=True)
        stack.enter_context(following(feed, record))
        if verbose:
            stack.enter_context(following(log, progress.say))
        from nanoverl.plugin.runner import run_verl

        with ray_settings(config, {"VERL_FILE_LOGGER_PATH": str(feed)}):
            run_verl(config)


def _metrics_feed(config: DictConfig, run: Path) -> Path:
    """Where verl would write it, if the user asked for that logger too."""
    trainer = config.trainer
    if "file" not in trainer.logger:
        return run.absolute() / _OWN_FEED
    folder = Path(os.environ.get("VERL_FILE_LOGGER_ROOT", ".")).expanduser() / trainer.project_name
    feed = Path(os.environ.get("VERL_FILE_LOGGER_PATH") or folder / f"{trainer.experiment_name}.jsonl").absolute()
    feed.parent.mkdir(parents=True, exist_ok=True)
    return feed


def _export(config: DictConfig, run: Path) -> None:
    step = saved_step(run)
    if not step:
        raise RunError(f"training ended, but {run} has no checkpoint from which to make model/")
    with output_to(run / "train.log"):
        trust = config.actor_rollout_ref.model.trust_remote_code
        export_model(run / f"global_step_{step}", run / "model", trust_remote_code=trust)
