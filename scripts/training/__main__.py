"""Train one of imgseg's models, and write its weights and its model card.

This needs the data that IMGSEG_DATA points at and, for all but `objects`, the extra `fit`. `cutout`
takes its inputs from the merge model, so train it again after `merge`.
"""

import argparse
import sys
from pathlib import Path
from pkgutil import resolve_name

from scripts.training.run import TrainingRun

# Each model's package, its default numbers of steps and of drawn scenes, and what it is. Only the
# chosen package is imported, because some need torch.
_MODELS = {
    "merge": ("merge", 13_000, 200, "Train the learned and semantic linkages, in 45 minutes."),
    "semantic": ("merge", 4000, 60, "Train the semantic linkage on the shipped U-Net's outputs."),
    "objects": ("objects", 32_000, 2400, "Train the U-Net of `objects`, in 35 minutes and 7 GB."),
    "cutout": ("cutout", 4500, 800, "Train the models of `cutout`, in 20 minutes and 10 GB."),
}
_REFERENCES = ("merge", "objects", "dinov2", "gradients")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m scripts.training", description=__doc__)
    commands = parser.add_subparsers(dest="model", required=True)
    for model, (_, steps, scenes, about) in _MODELS.items():
        add = commands.add_parser(model, help=about, description=about).add_argument
        add("--steps", type=int, default=steps, help="main stage's steps; others scale with it")
        add("--scenes", type=int, default=scenes, help="how many pictures to draw")
        add("--photos", type=int, help="use only this many real pictures of each kind")
        add("--rate", type=float, default=1.0, help="a factor for all learning rates")
        add("--seed", type=int, default=0)
        add("--output", type=Path, help="write to this folder, and leave the shipped files alone")
        if model == "merge":
            add("--keep-unet", action="store_true", help="train only the perceptron")
        elif model != "semantic":
            add("--fine-tune", action="store_true", help="start from the shipped weights")
    about = "Store what torch computes with the shipped weights, for the tests."
    add = commands.add_parser("references", help=about, description=about).add_argument
    add("--only", choices=_REFERENCES, help="store only this one")
    add("--output", type=Path, help="write to this folder, and leave the tests' files alone")
    return parser


def main() -> None:
    options = make_parser().parse_args()
    if options.model == "references":
        write_reference = resolve_name("scripts.training.references:write_reference")
        for name in [options.only] if options.only else _REFERENCES:
            write_reference(name, options.output)
        return
    package, default_steps, *_ = _MODELS[options.model]
    train = resolve_name(f"scripts.training.{package}.train:train_{options.model}")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        torch.manual_seed(options.seed)
    train(TrainingRun(**vars(options), default_steps=default_steps))


if __name__ == "__main__":
    main()
