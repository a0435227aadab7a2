"""Turn one of verl's checkpoints into a folder that transformers and vLLM load."""

import importlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

from nanoverl.config.tree import export_dtype, get, model_key
from nanoverl.errors import InputError, RunError
from nanoverl.formats import write_json
from nanoverl.generation.models import model_class
from nanoverl.guardian import guarded
from nanoverl.runs.card import model_card
from nanoverl.runs.checkpoints import checkpoint_path, checkpoint_steps, damage
from nanoverl.runs.folder import (
    EXPORTED_FILES,
    EXPORTED_STEP,
    best_model,
    exported_model,
    exported_step,
    read_config,
    read_run,
)
from nanoverl.runs.older_readers import add_older_forms


def find_checkpoint(source: Path, step: int | None = None) -> tuple[Path, int]:
    """The run and the step that `source`, a run or one of its checkpoints, stands for: by default the newest whole."""
    run = source.expanduser().absolute()
    if named := re.fullmatch(r"global_step_(\d+)", run.name):
        if step not in (None, int(named[1])):
            raise InputError(f"{source} is not step {step}. Name the run, or leave out --step")
        run, step = run.parent, int(named[1])
    read_run(run)  # refuses a newer format
    steps, faults = checkpoint_steps(run), list[str]()
    if not steps:
        raise InputError(f"{run} has no global_step_N checkpoint" if run.is_dir() else f"{run} does not exist")
    if step is not None and step not in steps:
        raise InputError(f"{run} has no step {step}. It has: {', '.join(map(str, reversed(steps)))}")
    for each in steps if step is None else [step]:
        if not (fault := damage(run, each, part="actor/")):
            if faults:
                logging.getLogger(__name__).warning(f"passing over {'; '.join(faults)}")
            return run, each
        faults.append(f"global_step_{each}: {fault}")
    raise InputError(f"{run} has no whole checkpoint to export ({'; '.join(faults)})")


def export_model(source: Path, *, step: int | None = None, out: Path | None = None) -> Path:
    """`out`, by default RUN/exports/step_N, is replaced only once the new model is whole."""
    run, step = find_checkpoint(source, step)
    out = (out or exported_model(run, step)).expanduser().absolute()
    require_replaceable(out)
    actor = checkpoint_path(run, step) / "actor"
    config = read_config(run)
    trust_remote_code = bool(get(config, f"{model_key(config)}.trust_remote_code"))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        model = Path(scratch, "model")
        # Megatron's checkpoints hold Hugging Face weights already, and so does one with hf_model alone.
        ready = [
            each for each in (actor / "model/huggingface", actor / "huggingface") if any(each.glob("*.safetensors"))
        ]
        if ready and not any(actor.glob("model_world_size_*")):
            shutil.copytree(ready[0], model)
        else:
            _merge_shards(actor, model, export_dtype(config), trust_remote_code)
        if (model / "lora_adapter").is_dir():
            _merge_adapter(model, trust_remote_code)
        for file in actor.glob("huggingface/*processor_config.json"):  # verl's merger knows only some processors
            shutil.copy(file, model)
        _set_end_tokens(model, trust_remote_code)
        add_older_forms(model)
        (model / "README.md").write_text(model_card(run, step, config), encoding="utf-8")
        for weights in model.glob("*.safetensors"):  # saved for their owner alone, whatever the umask
            shutil.copymode(model / "config.json", weights)
        (model / EXPORTED_STEP).write_text(f"{step}\n")
        (model / EXPORTED_FILES).write_text("".join(f"{name}\n" for name in sorted(os.listdir(model))))
        require_replaceable(out)  # a large model takes minutes
        if out.exists():
            out.rename(Path(scratch, "previous"))
        model.rename(out)
    return out


def _exports(run: Path) -> dict[int, Path]:
    record = read_run(run)
    is_final = record.get("status") == "finished" and record.get("steps") and (run / "model").is_dir()
    found = {exported_step(model): model for model in (best_model(run), *run.glob("exports/step_*"))}
    return ({record["steps"]: run / "model"} if is_final else {}) | {step: at for step, at in found.items() if step}


def model_steps(run: Path) -> list[int]:
    """The steps whose weights the run still has, oldest first."""
    return sorted({*_exports(run), *(step for step in checkpoint_steps(run) if not damage(run, step, part="actor/"))})


def model_at(run: Path, step: int) -> Path:
    """`exports/step_N`, which is made if need be. Unlike `best/` and `model/`, it stays as the run goes on."""
    if step not in (steps := model_steps(run)):
        raise InputError(f"{run} has no weights of step {step}. It has: {', '.join(map(str, steps)) or 'none'}")
    if exported_step(model := exported_model(run, step)) == step:
        return model
    if step not in (exports := _exports(run)):
        return export_model(run, step=step)
    require_replaceable(model)
    model.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{model.name}.", dir=model.parent) as scratch:
        return shutil.copytree(exports[step], Path(scratch, "model")).replace(model)


def set_aside_exports_after(run: Path, step: int) -> None:
    """The run takes those steps again, and may come to other weights."""
    for model in (best_model(run), *run.glob("exports/step_*")):
        if (later := exported_step(model) or 0) > step:
            model.rename(model.with_name(f"abandoned_step_{later}_{uuid.uuid4().hex[:4]}"))
    for leftover in (*run.glob("exports/.step_*"), *run.glob("exports/.best.*")):  # of an export that was killed
        shutil.rmtree(leftover, ignore_errors=True)


def require_replaceable(out: Path) -> None:
    """An export takes the place of the whole folder, so that may hold nothing but what an earlier export wrote."""
    if out.exists() and not out.is_dir():
        raise InputError(f"can't export to {out}, which is a file")
    listing = out / EXPORTED_FILES
    ours = {EXPORTED_FILES, *listing.read_text(errors="replace").splitlines()} if listing.is_file() else set()
    if others := sorted({path.name for path in out.glob("*")} - ours):
        names = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
        raise InputError(
            f"{out} is neither empty nor an earlier export: exporting there would delete {names}. Move them"
        )


def _merge_shards(actor: Path, model: Path, dtype: str, trust_remote_code: bool) -> None:
    backend = "fsdp" if (actor / "fsdp_config.json").exists() else "megatron"
    merger_module = ["nanoverl.plugin.merger", dtype] if backend == "fsdp" else ["verl.model_merger"]
    command = [sys.executable, "-m", *merger_module, "merge", "--backend", backend]
    command += ["--local_dir", str(actor), "--target_dir", str(model)] + ["--trust-remote-code"] * trust_remote_code
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "errors": "replace"}
    with guarded(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, **streams) as merger:
        importlib.import_module("transformers.models.auto.tokenization_auto")  # needed next, and takes seconds
        errors = merger.communicate()[1]
    if merger.returncode:
        cause = (errors.strip().splitlines() or [f"exit code {merger.returncode}"])[-1]
        raise RunError(f"verl's merger could not export {actor}: {cause}")
    if backend == "fsdp":  # the merger's config says bf16, and the weights would be rounded to that as they are loaded
        text = (model / "config.json").read_text()
        (model / "config.json").write_text(text.replace('"dtype": "bfloat16"', f'"dtype": "{dtype}"'))


def _merge_adapter(model: Path, trust_remote_code: bool) -> None:
    """verl's merger leaves the base weights as they were, with what LoRA learned in a folder beside them."""
    from peft import PeftModel
    from transformers import AutoConfig
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    kind = model_class(AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code))
    base = kind.from_pretrained(model, trust_remote_code=trust_remote_code)
    merged = PeftModel.from_pretrained(base, model / "lora_adapter").merge_and_unload()
    for file in model.glob("model*.safetensors*"):
        file.unlink()
    merged.save_pretrained(model)
    shutil.rmtree(model / "lora_adapter")


def _set_end_tokens(model: Path, trust_remote_code: bool) -> None:
    """In training, the tokenizer's end token stopped a response too. transformers goes by this file alone."""
    from transformers import AutoTokenizer

    from nanoverl.generation.text import end_token_ids

    path = model / "generation_config.json"
    settings = json.loads(path.read_text()) if path.is_file() else {}
    tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=trust_remote_code)
    ends = sorted(end_token_ids(tokenizer, SimpleNamespace(**settings)))
    settings.pop("_from_model_config", None)  # with which transformers would prefer config.json
    write_json(path, settings | {"eos_token_id": ends if len(ends) > 1 else ends[0]})
