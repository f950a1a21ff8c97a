"""The pose prior of the `adam` solver. `hmr_core/priors/task.py` describes every key; docs/fitting.md has scores."""

import dataclasses

from ml_collections import ConfigDict

from hmr_core.priors.task import PriorConfig
from smpl_jax.errors import InputError


def starter(config: ConfigDict) -> None:
    """The shipped decoder's recipe: about two and a half minutes of one core.

    python train.py --config configs/prior.py --workdir runs/prior --config.data=MOCAP_FOLDER
    """
    config.optimiser.update(name="adam", learning_rate=2e-3, warmup_steps=100, warmup_from=0.05, decay_share=0.8)
    config.optimiser.update(weight_decay=0.05, max_gradient_norm=1.0)
    config.train.update(steps=6000, batch_size=128, checkpoint_every=3000, log_every=200, loader_threads=1)


VARIANTS = {"starter": starter}


def get_config(variant: str = "starter") -> ConfigDict:
    if variant not in VARIANTS:
        raise InputError(f"The prior config has no variant {variant!r}. Choose from: {', '.join(VARIANTS)}.")
    config = ConfigDict(dataclasses.asdict(PriorConfig())).lock()
    VARIANTS[variant](config)
    return config
