"""Classes of a user's own, which the tests name in `_target_`."""

import io
import math
import os
import random
import signal

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import nn

from stnkit.cli import main


class Noisy(nn.Sequential):
    """Has running statistics, and draws from all three global generators."""

    def __init__(self, input_shape, num_outputs, hidden):
        (width,) = hidden
        super().__init__(nn.Flatten(), nn.Linear(math.prod(input_shape), width))
        self.extend([nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, num_outputs)])

    def forward(self, images):
        gain = random.random() + np.random.rand() if self.training else 1
        return super().forward(images * gain)


class Squares(torch.utils.data.Dataset):
    classes = ("dark", "light")

    def __init__(self, count=20, first_label=0):
        self.count, self.first_label = count, first_label

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.full((12, 16), 200 * (index % 2) + index, np.uint8), self.first_label + index % 2


class Speckle:
    def __call__(self, image):
        return image + 0.1 * torch.rand_like(image) * random.random() * np.random.rand()


class SendSignal(Callback):
    """Signals this process, or its whole group as a terminal does, in the middle of a step."""

    def __init__(self, name, step, rank=0, group=False):
        self.number, self.step, self.rank, self.group = signal.Signals[name], step, rank, group

    def on_train_batch_start(self, trainer, *args):
        if (trainer.global_step + 1, trainer.global_rank) == (self.step, self.rank):
            self.step = None
            os.kill(0 if self.group else os.getpid(), self.number)


class DieWhileSaving(Callback):
    """From the given step on, kills the process when half of a checkpoint is written."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step + 1 == self.step:
            whole = torch.save

            def save(checkpoint, file):
                whole(checkpoint, buffer := io.BytesIO())
                file.write(buffer.getvalue()[: buffer.tell() // 2])
                file.flush()
                os.kill(os.getpid(), signal.SIGKILL)

            torch.save = save


class RecordBatches(Callback):
    """Notes each rank's training images, and a number from its global generator."""

    def on_train_batch_start(self, trainer, task, batch, number):
        with open(f"seen{trainer.global_rank}.txt", "a") as file:
            print(torch.initial_seed(), *batch[0].flatten(1).sum(1).tolist(), file=file)


def run_command(arguments, environment, folder):
    os.setpgrp()
    os.environ.update(environment)
    os.chdir(folder)
    main([str(argument) for argument in arguments])
