"""`train` and `sft` after the check: run verl, and leave a run folder with a Hugging Face model and a report."""

import contextlib
import copy
import os
import secrets
import signal
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from nanoverl.check.plan import Plan
from nanoverl.config.cluster import billed_gpus, slurm_allocation
from nanoverl.config.schedule import Schedule
from nanoverl.config.tree import is_sft, model_section
from nanoverl.driver import Driver
from nanoverl.errors import InputError, Interrupted, RunError
from nanoverl.formats import write_text
from nanoverl.generation.models import is_remote, locate_model
from nanoverl.launch.causes import cause_of
from nanoverl.launch.console import Progress, before_and_after, say, tell_findings
from nanoverl.launch.hooks import Hooks
from nanoverl.launch.host import require_on_host
from nanoverl.launch.ray_options import send_reward_files
from nanoverl.launch.signals import Signals
from nanoverl.launch.slurm import requeue
from nanoverl.launch.supervise import POLL_SECONDS, Follower, Recorder, feed_rows, metrics_feed, supervise
from nanoverl.report import write_report
from nanoverl.runs.changes import SHOWN, changes_since, history_with, of_training, reorders_data
from nanoverl.runs.checkpoints import checkpoint_metrics, checkpoint_steps, roll_back
from nanoverl.runs.export import export_model, set_aside_exports_after
from nanoverl.runs.folder import (
    CONFIG,
    LOG,
    STOP,
    best_model,
    exported_step,
    locked,
    read_run,
    stop_requested,
    write_run,
)
from nanoverl.runs.keeping import Keeping
from nanoverl.runs.metrics import MetricsLog, read_metrics
from nanoverl.runs.problems import copy_problems
from nanoverl.runs.resume import Start, plan_start
from nanoverl.runs.rollouts import drop_rollouts_after
from nanoverl.runs.validations import continue_validations


def train(plan: Plan, driver: Driver, signals: Signals, users_environment: dict[str, str], *, verbose: bool) -> None:
    """`plan` and `driver` are those of `check.cleared`. The user's commands get `users_environment`."""
    config, run = plan.config, plan.run
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(run))
        require_on_host(run)
        keeping = Keeping(config, plan.schedule.test_freq if plan.schedule else -1)
        hooks = stack.enter_context(contextlib.closing(Hooks(keeping, users_environment)))
        start = plan_start(config, plan.identity, plan.steps, read_all=True)
        for notice in start.notices:
            say(f"warning: {notice} [checkpoint-unused]")
        if start.finished:
            say(f"{run} has already finished, at step {start.step}. For a new run, change trainer.default_local_dir.")
        else:
            _train(plan, start, driver, hooks, signals, verbose)
        rows = read_metrics(run)
        while hooks.advance(rows):
            time.sleep(POLL_SECONDS)
        if not (start.finished or config.trainer.get("val_only")):
            keeping.prune()  # the checkpoints that were waiting for their export
    if start.finished and (changes := of_training(changes_since(run, start.step, plan.as_given))):
        say(f"Nothing was trained with {', '.join(list(changes)[:SHOWN])} as you gave them.")
        say(f"{_short(run / 'model')} and the report are those of the earlier settings.")
        return
    if not config.trainer.get("val_only"):
        say(f"Model: {_short(run / 'model')}")
    if (best := keeping.best(rows)) and exported_step(best_model(run)) == best[0]:
        say(f"Best {keeping.metric}: {best[1]:.4g} at step {best[0]}, in {_short(best_model(run))}")
    for line in before_and_after(rows):
        say(line)


def _train(plan: Plan, start: Start, driver: Driver, hooks: Hooks, signals: Signals, verbose: bool) -> None:
    config, run = copy.deepcopy(plan.config), plan.run  # the copy becomes what verl is given
    steps, evaluate_only = plan.steps, config.trainer.get("val_only")
    origin = start.origin(run)
    earlier, name = read_run(origin) if start.step else {}, model_section(plan.as_given).path
    # A resumed run keeps its reference model, even if the hub's branch has moved on.
    folder = locate_model(name, earlier.get("model_commit") or config.nanoverl.model_revision, weights=True)
    commit = None if Path(name).expanduser().is_dir() or is_remote(name) else Path(folder).name
    model_section(config).path = folder
    changes = changes_since(origin, start.step, plan.as_given) if start.step else {}
    if reorders_data(changes) or not start.same_data:
        OmegaConf.update(config, "nanoverl.new_data_order", True, force_add=True)
    if of_training(changes):
        OmegaConf.update(config, "nanoverl.new_settings", True, force_add=True)
    wandb_id = (not start.branches and earlier.get("wandb_id")) or secrets.token_hex(8)
    planned = None if evaluate_only else steps  # or a validation alone would mark the training as finished
    told: set[str] = set()
    record: dict[str, object] = {
        "identity": plan.identity,
        "steps": planned,
        "wandb_id": wandb_id,
        "model_commit": commit,
        "grader": plan.grader,
        "changes": history_with(origin, start.step, changes),
    }
    if start.branches or not start.step:
        branch = {"run": str(origin), "step": start.step, "as_given": config.nanoverl.start_from}
        record["branch"] = branch if start.branches else None
    with _reporting(run, told), _recording_status(run, **record):
        write_text(run / CONFIG, OmegaConf.to_yaml(plan.as_given))  # only now, as the old one showed what changed
        metrics = _go_back_to(config, start, origin)
        if _point_verl_at(config, plan.schedule, start, metrics):
            opening = f"Resuming from step {start.step}" if start.step else "Starting"
            opening += f" of {_short(origin)}" * start.branches
            say(f"{opening}. verl's log: {_short(run / LOG)}")
            wandb = {"WANDB_RUN_ID": wandb_id, "WANDB_RESUME": "allow"}
            variables = {name: os.environ.get(name, value) for name, value in wandb.items()}
            with contextlib.closing(Progress(start.step, plan.schedule, billed_gpus(config))) as progress:
                recorder = Recorder(config, metrics, progress, told, verbose)
                variables |= send_reward_files(config)
                supervise(config, variables, driver, recorder, hooks, signals)
        step = max(checkpoint_steps(run), default=start.step)
        if stop_requested(run) and not evaluate_only and (steps is None or step < steps):
            _leave(run, step, signals)
        (run / STOP).unlink(missing_ok=True)
        if metrics.rows and (last := metrics.rows[-1]["step"]) > step:
            raise RunError(f"verl ended at step {last} without saving it. The same command goes on from step {step}")
        if not evaluate_only:
            export_model(run if step > start.step else start.checkpoint or run, out=run / "model")


def _go_back_to(config: DictConfig, start: Start, origin: Path) -> MetricsLog:
    """Forget the steps after the checkpoint, and recover those before it that the launcher had not yet stored.

    A branch takes them from its `origin`, so that its curves are whole.
    """
    run = Path(config.trainer.default_local_dir)
    roll_back(run, start.step if start.step in checkpoint_steps(run) else 0)
    drop_rollouts_after(run, start.step)
    continue_validations(run, start.step, origin)
    copy_problems(start.checkpoint, run)
    set_aside_exports_after(run, start.step)
    (run / STOP).unlink(missing_ok=True)
    if start.branches:
        (run / "metrics.jsonl").unlink(missing_ok=True)  # an earlier start may have been from elsewhere
    unstored = [*feed_rows(Follower(metrics_feed(config), from_start=True)), checkpoint_metrics(origin, start.step)]
    return MetricsLog(run, start.step, [*(read_metrics(origin) if start.branches else ()), *unstored])


def _point_verl_at(config: DictConfig, schedule: Schedule | None, start: Start, metrics: MetricsLog) -> bool:
    """Returns whether verl has anything to do. A resumed run validates first only if its step still lacks that."""
    trainer = config.trainer
    trainer.resume_mode = "resume_path" if start.checkpoint else "disable"
    trainer.resume_from_path = start.checkpoint and str(start.checkpoint)
    if trainer.get("val_only") or is_sft(config) or not (schedule and metrics.rows):
        return trainer.get("val_only") or not schedule or start.step < schedule.steps
    at_end = start.step >= schedule.steps
    due = schedule.test_freq > 0 and (at_end or start.step % schedule.test_freq == 0)
    trainer.val_before_train = due and not any(key.startswith("val-") for key in metrics.rows[-1])
    trainer.val_only = at_end
    return trainer.val_before_train or not at_end


def _leave(run: Path, step: int, signals: Signals) -> None:
    (run / STOP).unlink()
    number = signals.received[0] if signals.received else signal.SIGTERM
    if number == signal.SIGUSR1 and (job := slurm_allocation()):
        write_run(run, "interrupted")
        say(f"Saved step {step}. Requeueing job {job.job}.")
        requeue(job)
    raise Interrupted(f"Stopped after step {step}, which is saved. The same command resumes.", number)


@contextlib.contextmanager
def _recording_status(run: Path, **fields: object) -> Iterator[None]:
    write_run(run, "running", **fields)
    log = run / LOG
    logged_before = log.stat().st_size if log.exists() else 0
    try:
        yield
    except KeyboardInterrupt:
        write_run(run, "interrupted")
        raise
    except Exception as error:
        cause = cause_of(error, log, logged_before)
        with contextlib.suppress(OSError):  # the disk may be full
            write_run(run, "failed", error=cause)
            with log.open("a", errors="backslashreplace") as file:
                traceback.print_exc(file=file)
        raise (InputError if isinstance(error, InputError) else RunError)(f"{cause}\nThe full log is {log}") from error
    write_run(run, "finished")


@contextlib.contextmanager
def _reporting(run: Path, told: set[str]) -> Iterator[None]:
    """Also on a run that failed, which needs it most. A failure here must not hide the run's outcome."""
    try:
        yield
    finally:
        try:
            if read_metrics(run):
                page = write_report([run])
                tell_findings(page.findings, told)
                say(f"Report: {_short(page.path)}")
        except (InputError, OSError) as error:
            say(f"warning: no report was written: {error}")


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
