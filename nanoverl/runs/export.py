"""Turn one of verl's checkpoints into a folder that transformers and vLLM load."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nanoverl.errors import RunError


def export_model(checkpoint: Path, out: Path, *, trust_remote_code: bool = False) -> None:
    """`out` is replaced only once the new model is whole."""
    actor = checkpoint / "actor"
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        model = Path(scratch, "model")
        ready = actor / "model" / "huggingface"  # Megatron's checkpoints hold Hugging Face weights already
        if any(ready.glob("*.safetensors")):
            shutil.copytree(ready, model)
        else:
            _merge_shards(actor, model, trust_remote_code)
        if (model / "lora_adapter").is_dir():
            _merge_adapter(model, trust_remote_code)
        for weights in model.glob("*.safetensors"):  # saved for their owner alone, whatever the umask
            shutil.copymode(model / "config.json", weights)
        if out.exists():
            out.rename(Path(scratch, "previous"))
        model.rename(out)


def _merge_shards(actor: Path, model: Path, trust_remote_code: bool) -> None:
    backend = "fsdp" if (actor / "fsdp_config.json").exists() else "megatron"
    command = [sys.executable, "-m", "verl.model_merger", "merge", "--backend", backend]
    command += ["--local_dir", str(actor), "--target_dir", str(model)] + ["--trust-remote-code"] * trust_remote_code
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    if result.returncode:
        cause = (result.stderr.strip().splitlines() or [f"exit code {result.returncode}"])[-1]
        raise RunError(f"verl's merger could not read {actor}: {cause}")


def _merge_adapter(model: Path, trust_remote_code: bool) -> None:
    """verl's merger leaves the base weights as they were, with what LoRA learned in a folder beside them."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(model, trust_remote_code=trust_remote_code)
    merged = PeftModel.from_pretrained(base, model / "lora_adapter").merge_and_unload()
    for file in model.glob("model*.safetensors*"):
        file.unlink()
    merged.save_pretrained(model)
    shutil.rmtree(model / "lora_adapter")
