"""Every command that prints JSON, in a release's folder, by the name under which its output is stored."""

from pathlib import Path

SURFACE = Path(__file__).with_name("surface.py")
WHOLE, SPLIT = "whole.gguf", "split-00001-of-00002.gguf"


def json_commands(runtime):
    """Later ones read what earlier ones write."""
    commands = {
        "convert": ["model", WHOLE, "--target", "latest"],
        "split": ["model", "split.gguf", "--split-max-tensors", "16"],
        "dry-run": ["model", "--dry-run", "--target", "profile.json"],
        "inspect-checkpoint": ["inspect", "model"],
        "inspect-file": ["inspect", WHOLE],
        "verify-sound": ["verify", "model", WHOLE],
        "verify-faulty": ["verify", "model", WHOLE, "--target", "b9222"],
        "batch": ["batch", "jobs.toml"],
        "architectures": ["architectures"],
        "probe": ["probe", runtime.home, "--architecture", "qwen2"],
    }
    return {name: [*arguments, "--json"] for name, arguments in commands.items()}
