"""Training a cycle-GAN. The result follows from the data, the options and the seed, however often it was resumed."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from planmaps.errors import PlanmapsError
from planmaps.io.modelfile import ModelFile
from planmaps.nets.checkpoints import Checkpoint, load_optimiser, optimiser_arrays
from planmaps.nets.gan.losses import CycleNetworks, Terms
from planmaps.nets.gan.options import GanOptions, GanRecipe, GanTask, Trained
from planmaps.nets.gan.patches import draw
from planmaps.nets.gan.processes import TrainingProcesses
from planmaps.nets.runtime import load_weights, seeded, weights_of
from planmaps.options import options_of
from planmaps.progress import Progress

_VALIDATION_BATCHES = 8
_VALIDATIONS = 10
_LONGEST_INTERVAL = 500
_RISE = 0.05  # the share of the steps over which the learning rate rises
_LARGEST_GRADIENT = 5.0
_WORST_OVER_FIRST = 2.0  # a validation loss this many times the untrained network's is a bad one
_WORST_OVER_BEST = 10.0  # and so is one this many times the best so far
_MOST_SETBACKS = 3


class Training:
    """One training of a cycle-GAN's four networks, in this process or shared among those of torchrun.

    One wild step can saturate a generator's tanh, which then has no gradient to recover by. A training that has
    collapsed in this way goes back to its last sound state, and goes on from there at half the learning rate.

    Args:
        task: The data, and where the generators start.
        recipe: The networks' size, and the schedule.
        options: The weights of the losses, the seed and the checkpoints' folder.
    """

    def __init__(self, task: GanTask, recipe: GanRecipe, options: GanOptions) -> None:
        self.task = task
        self.recipe = recipe
        self.options = options
        self.processes = TrainingProcesses()
        if recipe.batch < self.processes.size:
            raise PlanmapsError(f"{self.processes.size} processes need as many patches a step. Raise batch.")
        inverse_design = replace(recipe.design, averaging=False, correction=task.inverse_correction)
        with seeded(options.seed):
            self.networks = CycleNetworks(recipe.design, task.start, inverse_design, task.inverse_start)
        self.networks.to(self.processes.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.optimiser = torch.optim.Adam(self.networks.parameters(), betas=(recipe.momentum, 0.999), fused=True)

        kind = self.processes.device.type
        self.mixed = options.precision != "single" and (options.precision != "auto" or kind == "cuda")
        self.half_type = torch.bfloat16 if options.precision == "bfloat16" else torch.float16
        self.scaler = torch.amp.GradScaler(kind, init_scale=16.0, enabled=self.mixed)
        keys = [(options.seed, 0, n) for n in range(_VALIDATION_BATCHES * recipe.batch)]
        self.validation = draw(task.validation, recipe.patch, keys)
        self.step = 0
        self.curve: list[dict[str, Any]] = []
        self.best: dict[str, np.ndarray] = {}
        self.setbacks: list[int] = []
        """The steps at which the training was found to have collapsed."""

    def run(self, progress: Progress) -> Trained:
        """Train from the start or from a checkpoint, and return the generator that validated best."""
        checkpoint = Checkpoint(self.options.checkpoints, self._identity())
        stored = checkpoint.read()
        if stored:
            self._restore(stored)
            self.setbacks = stored.manifest["setbacks"]
        else:
            self._validate(None)
        if not self.processes.agrees(self.step):
            raise PlanmapsError("The processes found different checkpoints. Give them a folder that they all share.")

        steps = self.recipe.steps
        recent = []
        interval = min(math.ceil(steps / _VALIDATIONS), _LONGEST_INTERVAL)
        sound = self._state()
        while self.step < steps:
            progress(self.step / steps, f"Training on {self.processes.device.type}, step {self.step + 1} of {steps}")
            self.step += 1
            recent.append(self._learn())
            if self.step % interval and self.step < steps:
                continue
            self._validate(float(np.mean(recent)))
            recent = []
            if self._has_collapsed():
                self._go_back(sound)
            elif not self._is_bad(self.curve[-1]):
                sound = self._state()
            if self.processes.rank == 0:
                checkpoint.write(sound.manifest | {"setbacks": self.setbacks}, sound.arrays)
        best_step = min(self.curve, key=lambda row: row["validation"])["step"]
        where = {"device": self.processes.device.type, "processes": self.processes.size, "mixed_precision": self.mixed}
        record = {"loss": self.curve, "best_step": best_step, "setbacks": self.setbacks, **where}
        return Trained(self.best | self.recipe.design.arrays(), record)

    def _learn(self) -> float:
        """Take one step of all four networks, and return the paired loss."""
        recipe = self.recipe
        done = (self.step - 0.5) / recipe.steps
        highest_rate = recipe.learning_rate / 2 ** len(self.setbacks)
        for group in self.optimiser.param_groups:
            group["lr"] = highest_rate * min(done / _RISE, math.cos(done * math.pi / 2))
        keys = [
            (self.options.seed, self.step, n) for n in range(self.processes.rank, recipe.batch, self.processes.size)
        ]
        batch = [
            torch.from_numpy(array).to(self.processes.device) for array in draw(self.task.training, recipe.patch, keys)
        ]
        with torch.autocast(self.processes.device.type, self.half_type, enabled=self.mixed):
            losses = self.networks.losses(batch, self.options, recipe.unit, self._terms(done))
        # Neither loss reaches the other side's weights, so one pass serves both.
        total = losses.generators if losses.discriminators is None else losses.generators + losses.discriminators
        share = len(keys) / recipe.batch
        self.optimiser.zero_grad()
        self.scaler.scale(total * share).backward()
        paired = losses.paired.detach() * share
        self.processes.add_up([paired, *(p.grad for p in self.networks.parameters() if p.grad is not None)])
        self.scaler.unscale_(self.optimiser)
        for network in self.networks.children():
            torch.nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return float(paired)

    def _terms(self, done: float) -> Terms:
        if done >= self.recipe.warm_up:
            return Terms.ALL
        return Terms.PAIRED if done >= self.recipe.warm_up - self.recipe.inverse_warm_up else Terms.FORWARD

    def _validate(self, training_loss: float | None) -> None:
        """Add a row to the curve, and keep the generator if it is the best so far."""
        losses = []
        size = math.ceil(self.recipe.batch / self.processes.size)
        with torch.no_grad():
            for first in range(0, len(self.validation.source), size):
                batch = [
                    torch.from_numpy(array[first : first + size]).to(self.processes.device) for array in self.validation
                ]
                losses.append(float(self.networks.losses(batch, self.options, self.recipe.unit, Terms.FORWARD).paired))
        loss = float(np.mean(losses))
        if all(loss < row["validation"] for row in self.curve):
            self.best = weights_of(self.networks.generator)
        self.curve.append({"step": self.step, "training": training_loss, "validation": loss})

    def _has_collapsed(self) -> bool:
        """Tell whether the losses are past recovery. One bad validation may pass by itself, unless it is the last."""
        before, latest = self.curve[-2:]
        if not math.isfinite(latest["validation"] + latest["training"]):
            return True
        return self._is_bad(latest) and (self._is_bad(before) or self.step == self.recipe.steps)

    def _is_bad(self, row: dict[str, Any]) -> bool:
        """Tell whether a row of the curve has a validation loss far above the first or the best."""
        losses = [other["validation"] for other in self.curve]
        return bool(row["validation"] > min(_WORST_OVER_FIRST * losses[0], _WORST_OVER_BEST * min(losses)))

    def _go_back(self, sound: ModelFile) -> None:
        """Return to a sound state, to go on at half the rate. Refuse a training that has collapsed too often."""
        if len(self.setbacks) == _MOST_SETBACKS:
            rate = self.recipe.learning_rate / 2**_MOST_SETBACKS
            raise PlanmapsError(f"The training had diverged by step {self.step}. Set learning_rate below {rate:g}.")
        self.setbacks.append(self.step)
        self._restore(sound)

    def _identity(self) -> ModelFile:
        """Return all that the result depends on."""
        settings = {declared.name: getattr(self.options, declared.name) for declared in options_of(self.options)}
        manifest = {"settings": settings, "recipe": asdict(self.recipe), "data": self.task.data_digest}
        return ModelFile(manifest | {"mixed": self.mixed}, asdict(self.task.start))

    def _state(self) -> ModelFile:
        """Return a copy of all that the next step depends on, except the setbacks."""
        arrays = weights_of(self.networks, "networks.") | optimiser_arrays(self.optimiser)
        arrays |= {f"best.{name}": array for name, array in self.best.items()}
        return ModelFile({"step": self.step, "loss": list(self.curve), "scaler": self.scaler.state_dict()}, arrays)

    def _restore(self, stored: ModelFile) -> None:
        self.step = stored.manifest["step"]
        self.curve = list(stored.manifest["loss"])
        self.scaler.load_state_dict(stored.manifest["scaler"])
        load_weights(self.networks, stored.arrays, "networks.")
        load_optimiser(self.optimiser, stored.arrays)
        self.best = {
            name.removeprefix("best."): array for name, array in stored.arrays.items() if name.startswith("best.")
        }
