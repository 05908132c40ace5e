"""Train one of imgseg's models, and write its weights, its model card and its reference outputs.

This needs the extra `fit`, and the data that IMGSEG_DATA points at. `cutout` takes its inputs from
the merge model, so train it again after `merge`.
"""

import argparse
from pathlib import Path

import torch

from scripts.training.cutout.train import train_cutout
from scripts.training.merge.train import train_merge, train_semantic
from scripts.training.objects.train import train_objects
from scripts.training.references import write_all_references
from scripts.training.run import TrainingRun

# Each model's training function, and its default numbers of steps and of drawn scenes.
_MODELS = {
    "merge": (train_merge, 13_000, 200),
    "semantic": (train_semantic, 4000, 60),
    "objects": (train_objects, 32_000, 2400),
    "cutout": (train_cutout, 4500, 800),
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m scripts.training", description=__doc__)
    commands = parser.add_subparsers(dest="model", required=True)
    for model, (train, steps, scenes) in _MODELS.items():
        about = train.__doc__ or ""
        add = commands.add_parser(model, help=about.split("\n")[0], description=about).add_argument
        add("--steps", type=int, default=steps, help="steps of the main stage; others follow it")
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
    commands.add_parser("references", help=about).add_argument("--output", type=Path)
    return parser


def main() -> None:
    options = make_parser().parse_args()
    if options.model == "references":
        write_all_references(options.output)
        return
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(options.seed)
    train, default_steps, _ = _MODELS[options.model]
    train(TrainingRun(**vars(options), default_steps=default_steps))


if __name__ == "__main__":
    main()
