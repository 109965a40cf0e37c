"""The default: a wide part, a factorisation machine and an MLP, with penalties of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ctrflow.deferred import functional, nn, torch
from ctrflow.models.network import Features, Network, Signature, Start, TrainingStats, layers
from ctrflow.models.settings import HIGH_RATES, InputCounts, Tables, TopMlp, TrainingDefaults

# Precisions of the weights' priors. A logit adds up a term for each column and each pair, so the
# first two are multiplied by the number of columns.
_WIDE, _FACTORS = 1.0, 2.5
_RAMPS_WIDE, _RAMPS_FACTORS, _LAYERS = 10.0, 200.0, 10.0
_VANISHING = 1e-12
_QUICK_RATE_FACTOR = 8


class AutoFmSettings(TopMlp):
    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        if counts.embedding_dim in (1, "auto"):
            yield f"{key}.embedding_dim must be a number of 2 or more for autofm. Change it."

    def activations(self, dense: int, widths: list[int]) -> int:
        """Each dense column has a vector too, and the penalty copies all."""
        copies = 4 * sum(widths) + 12 * max(widths, default=16) * dense
        return super().activations(dense, widths) + copies


class AutoFM(Network):
    """Each vector's last column is its wide weight, so one lookup serves all three parts."""

    name, settings_class = "autofm", AutoFmSettings
    # All products of the rows go straight to the logit, so they start small.
    tables = Tables(one_width=True, largest_first_weight=0.02)
    # The penalties keep it from overfitting. With more validations, a few held-out rows would
    # sometimes favour weights that have hardly trained.
    defaults = TrainingDefaults(
        layer_rates={"sgd": 0.1, "adagrad": 0.03, "rowwise_adagrad": 0.03},
        table_rates={**HIGH_RATES, "sgd": 0.5},
        steps_per_epoch=80,
        least_batch=128,
        rows_to_see=4_000_000,
        most_epochs=12,
        decay_share=0.3,
        most_validations=6,
        least_clicks_to_choose=150,
        is_finer_when_large=True,
        warmup_per_pair=0.25,
        id_dropout=True,
        target_statistics=True,
    )

    def __init__(self, settings: AutoFmSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        widths, counters = signature.widths, len(signature.counters)
        self.features, self.width = len(widths), widths[0] if widths else 16
        self.counter_fields = layers.CounterFields(counters, self.width) if counters else None
        self.numbers = len(signature.numbers)
        self.dense_fields = layers.DenseFields(self.numbers, self.width) if self.numbers else None
        self.fields = len(widths) + self.numbers + counters
        top_widths = [self.fields * (self.width - 1) + len(signature.dense), *settings.top_mlp]
        self.top = layers.hidden_layers(settings, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)
        # The logarithm of a factor on each column's wide precision. Scoring does not use them.
        self.strictness = nn.Parameter(torch.zeros(len(widths) + self.numbers))
        self.tower = layers.CounterTower(len(signature.dense), widths) if counters else None

    def forward(self, features: Features) -> torch.Tensor:
        own, *others = self.members(features)
        return torch.lerp(own, others[0], self.tower.share) if self.tower else own

    def members(self, features: Features) -> list[torch.Tensor]:
        if not (self.counter_fields and self.tower):
            return [self._with_ids(features, features.dense, [])]
        measures = self.counter_fields.scaled(features.dense[:, self.numbers :])
        dense = layers.side_by_side(features.dense[:, : self.numbers], measures)
        own = self._with_ids(features, dense, [self.counter_fields(measures)])
        return [own, self.tower(dense, features.vectors)]

    def choose(self, validation_loss: Callable[[], float]) -> None:
        if self.tower:
            self.tower.choose_share(validation_loss)

    def _with_ids(
        self, features: Features, dense: torch.Tensor, of_counters: list[torch.Tensor]
    ) -> torch.Tensor:
        # Whole vectors are summed and multiplied, and the small results cut: slices are slow.
        parts = [features.stacked()] if self.features else []
        numbers = dense[:, : self.numbers] if of_counters else dense
        parts += [self.dense_fields(numbers)] if self.dense_fields else []
        fields = layers.side_by_side(*parts, *of_counters)
        sums, squares = fields.sum(1), (fields * fields).sum(1)
        terms = torch.cat([(sums * sums - squares)[:, :-1] / 2, sums[:, -1:]], dim=1)
        logits: torch.Tensor = self._deep(dense, fields) + terms.sum(1, keepdim=True)
        return logits

    def _deep(self, dense: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        """The MLP over the factors and the dense values. It has zeros for the wide weights."""
        first, *others = *self.top, self.output
        assert isinstance(first, nn.Linear)
        factors = self.fields * (self.width - 1)
        of_factors = torch.unflatten(first.weight[:, :factors], 1, (-1, self.width - 1))
        weight = functional.pad(of_factors, (0, 1)).flatten(1)
        hidden = functional.linear(fields.flatten(1), weight, first.bias)
        if self.signature.dense:
            hidden = torch.addmm(hidden, dense, first.weight[:, factors:].T)
        for layer in others:
            hidden = layer(hidden)
        return hidden

    def initialise(self, start: Start) -> None:
        super().initialise(start)
        if not self.signature.dense:
            return
        sample, signature = start.sample(), self.signature
        if self.dense_fields:
            self.dense_fields.fit(sample.dense[:, : self.numbers], start.seed)
        if self.counter_fields and self.tower:
            self.counter_fields.fit(sample.dense[:, self.numbers :], start.seed)
            bias = start.biases[signature.tasks[0].name]
            self.tower.fit(sample, signature.looked_up, signature.counters, bias)

    def penalty(self, features: Features, stats: TrainingStats) -> torch.Tensor:
        """Each row's share of the penalties. Over an epoch, each weight pays its own once.

        A looked-up weight pays 1/count of it wherever it is used, so a step touches only the
        batch's rows. The logarithms are the Laplace approximation's price for a loose prior: with
        them, training sets `strictness` by the marginal likelihood, and noise columns shrink.
        """
        columns, counts, vectors = len(self.strictness), stats.counts, features.vectors
        wide = _WIDE * columns * self.strictness.exp()
        of_ids, of_bins = wide[: self.features], wide[self.features :]
        squares = (vectors * vectors).reshape(len(vectors), self.features, self.width)
        of_factors = of_ids.new_full((self.features, self.width - 1), _FACTORS * columns)
        own = (squares * torch.cat([of_factors, of_ids[:, None]], dim=1)).sum(2)
        own = own + torch.log1p(stats.curvature * counts / of_ids)

        linears = [layer for layer in (*self.top, self.output) if isinstance(layer, nn.Linear)]
        shared = self.strictness.square().sum()
        shared = shared + _LAYERS * sum(layer.weight.square().sum() for layer in linears)
        if fields := self.dense_fields:
            ramps, lines = fields.weight[:, :-1].square(), fields.weight[:, -1].square()
            in_bins = stats.curvature * stats.rows * fields.shares
            shared = (
                shared
                + (_RAMPS_FACTORS * ramps[..., :-1].sum() + _RAMPS_WIDE * ramps[..., -1].sum())
                + columns * (_FACTORS * lines[:, :-1].sum() + _WIDE * lines[:, -1].sum())
                + (of_bins[:, None] * fields.bins.square()).sum()
                + torch.log1p(in_bins / of_bins[:, None]).sum()
            )
        if self.counter_fields and self.tower:
            shared = shared + self.counter_fields.penalty() + self.tower.penalty()
        return ((own / counts).sum(1) + shared / stats.rows) / 2

    def after_step(self) -> None:
        """The penalty shrinks a dead unit's weights to subnormal numbers, which slow a CPU."""
        for parameter in (*self.top.parameters(), *(self.tower.parameters() if self.tower else ())):
            parameter.copy_(functional.hardshrink(parameter, _VANISHING))
        self.output.weight.copy_(functional.hardshrink(self.output.weight, _VANISHING))

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """These have as far to go as a table's rows."""
        bins = [self.dense_fields.bins] if self.dense_fields else []
        return dict.fromkeys([self.strictness, *bins], _QUICK_RATE_FACTOR)
