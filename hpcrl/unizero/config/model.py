"""The `model` and `search` sections: all that acting depends on."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from hpcrl.nn.encoders import SHORTEST_SIDES
from hpcrl.runtime.settings import Section, setting

GROUP = 8  # SimNorm's.


class ModelSettings(Section):
    width: int = setting(
        32,
        "The transformer's width. The default is the preset's, or else 32, 64 or 128 by the largest "
        "observation.",
        fixed=True,
        ge=GROUP,
        le=2**16,
        multiple_of=GROUP,
    )
    layers: int = setting(2, "Layers of the transformer.", fixed=True, ge=1, le=1024)
    heads: int = setting(2, "Attention heads of the transformer.", fixed=True, ge=1)
    window: int = setting(
        4,
        "Consecutive steps in each sequence (window) that the model is trained on: at least "
        "model.context. Boards get 1.",
        fixed=True,
        ge=1,
        le=1024,
    )
    context: int = setting(
        1,
        "Latest observations that acting and the search see. The default is the preset's, or with a "
        "model.window of your own that, up to 4.",
        ge=1,
    )
    positions: Literal["learned", "rotary"] = setting(
        "learned", "The transformer's positional encoding.", fixed=True
    )
    dropout: float = setting(0.0, "Dropout in the transformer.", ge=0, le=0.9)
    experts: int = setting(
        0,
        "Experts in each feed-forward layer of the transformer; 0 gives plain layers.",
        fixed=True,
        ge=0,
        le=256,
    )
    task_embedding: Literal["none", "add", "channels", "tokens"] = setting(
        "none",
        "A learnt vector for each task: added to the latents, in channels of its own, or as 4 tokens.",
        fixed=True,
    )
    task_channels: int = setting(
        96,
        "Channels of the task's vector, with model.task_embedding=channels.",
        fixed=True,
        ge=GROUP,
        multiple_of=GROUP,
    )
    shared_heads: bool = setting(
        False, "All tasks share one set of policy, value, reward and latent heads.", fixed=True
    )
    predict_change: bool = setting(
        True, "Predict the next latent as a change to the present one.", fixed=True
    )
    token_shift: bool = setting(
        False,
        "Add to each latent's token a learnt map of its change since the step before, which shows motion.",
        fixed=True,
    )
    egocentric_radius: int = setting(
        0,
        "For grids such as MinAtar's: the radius of an extra view centred on each object that is alone in "
        "its plane; 0 adds none.",
        fixed=True,
        ge=0,
        le=64,
    )
    image_encoder: Literal["cnn", "screen", "vit", "keypoints"] = setting(
        "screen",
        "What encodes images: a residual CNN, a small and fast one, a vision transformer, or keypoints on a "
        "still background. An image that is too small for screen gets cnn.",
        fixed=True,
    )
    screen_keypoints: bool = setting(
        False,
        "With model.image_encoder=screen, add keypoints to its convolutions. The default is true if every "
        "task's screen has a still background, and its steps are quick.",
        fixed=True,
    )
    keypoints: int = setting(32, "Keypoints in an image, if its encoder has any.", fixed=True, ge=1, le=4096)
    image_channels: int = setting(
        64, "Channels of the convolutions, with model.image_encoder=cnn.", fixed=True, ge=2, le=4096
    )
    image_layers: int = setting(
        6, "Layers of the vision transformer, with model.image_encoder=vit.", fixed=True, ge=1, le=1024
    )
    bins: int = setting(
        101, "Bins of the distributions that predict rewards and values.", fixed=True, ge=2, le=2**16
    )
    bin_limit: float = setting(
        50.0,
        "The largest reward or value that the bins hold, on a square-root scale: 50 is +-2364.",
        fixed=True,
        gt=0,
    )

    @property
    def latent_width(self) -> int:
        return self.width - self.task_channels if self.task_embedding == "channels" else self.width

    def encoder_of(self, shape: Sequence[int]) -> str:
        """Return the name of the encoder for images [planes, height, width]."""
        is_small = min(shape[1:]) < SHORTEST_SIDES["screen"]
        return "cnn" if self.image_encoder == "screen" and is_small else self.image_encoder

    def has_keypoints(self, shape: Sequence[int]) -> bool:
        name = self.encoder_of(shape)
        return name == "keypoints" or (name == "screen" and self.screen_keypoints)

    def has_deep_encoder(self, is_image: bool) -> bool:
        """Tell whether a task has a deep image encoder, which serves all with images of that shape."""
        return is_image and self.image_encoder != "keypoints"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.context > self.window:
            raise ValueError(f"model.context={self.context} needs model.window={self.context} or more")
        if self.width % (2 * self.heads):
            raise ValueError(f"model.width={self.width} must be a multiple of twice model.heads={self.heads}")
        if self.latent_width <= 0:
            raise ValueError(
                f"model.task_channels={self.task_channels} must be below model.width={self.width}"
            )
        return self


class SearchSettings(Section):
    method: Literal["auto", "puct", "gumbel"] = setting(
        "auto",
        "The tree search. auto is puct for discrete actions if there are at least two simulations for "
        "each, and otherwise gumbel.",
    )
    simulations: int = setting(8, "Simulations of the search for each training step.", ge=1, le=2**20)
    samples: int = setting(
        8, "Continuous actions that the search draws at each node.", fixed=True, ge=2, le=4096
    )
    considered: int = setting(16, "Most actions that Gumbel search tries at the root.", ge=1, le=4096)
    value_scale: float = setting(
        0.1, "The weight of normalised values against logits in Gumbel search.", gt=0
    )
    dirichlet_alpha: float = setting(0.3, "The concentration of the Dirichlet noise at PUCT's root.", gt=0)
    dirichlet_weight: float = setting(
        0.25, "The share of Dirichlet noise in the priors at PUCT's root.", ge=0, le=1
    )

    def uses_gumbel(self, choices: int) -> bool:
        """Tell whether a task with so many discrete actions, or 0 for continuous ones, uses Gumbel search."""
        if self.method == "auto":
            return choices == 0 or self.simulations < 2 * choices
        return self.method == "gumbel"
