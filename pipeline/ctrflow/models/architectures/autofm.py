"""The default: a wide part, a factorisation machine and an MLP, with penalties of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ctrflow.deferred import Deferred, functional, nn, torch
from ctrflow.models.contexts import Contexts
from ctrflow.models.network import Features, Network, Signature, Start, TrainingStats, layers
from ctrflow.models.search_space import USUAL_SPACE
from ctrflow.models.settings import HIGH_RATES, InputCounts, Tables, TopMlp, TrainingDefaults

if TYPE_CHECKING:
    from ctrflow.models.kernels import blocks, fused_autofm

    # Over fields: their vectors, their squares, and their products with the MLP's first layer.
    _Sums = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
else:
    blocks = Deferred("ctrflow.models.kernels.blocks")
    fused_autofm = Deferred("ctrflow.models.kernels.fused_autofm")

# Precisions of the weights' priors. A logit adds up a term for each column and each pair, so the
# first two are multiplied by the number of columns.
_WIDE, _FACTORS = 1.0, 2.5
_RAMPS_WIDE, _RAMPS_FACTORS, _LAYERS = 10.0, 200.0, 10.0
_VANISHING = 1e-12
_LEAST_FUSED_ROWS = 256  # to score; fewer are not worth setting the kernel up
_TASK_SCALE = 5.0  # on a further task's wide weights, which lack the factors' help to get far
_QUICK_RATE_FACTOR, _PROJECTIONS_RATE_FACTOR = 8, 3
# A head's hundreds of weights step together, which at the full rate throws a rare task far off.
_HEADS_RATE_FACTOR = 0.1


class AutoFmSettings(TopMlp):
    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        if counts.embedding_dim in (1, "auto"):
            yield f"{key}.embedding_dim must be a number of 2 or more for autofm. Change it."

    def activations(self, dense: int, widths: list[int]) -> int:
        """Each dense column has a vector too, and the penalty copies all."""
        copies = 4 * sum(widths) + 12 * max(widths, default=16) * dense
        return super().activations(dense, widths) + copies


class AutoFM(Network):
    """The logit is the sum of the three parts, and one lookup serves them all.

    Each vector's last number is its wide weight, followed by one for each further task. The other
    numbers go into the dot products of all pairs, and with the dense values into `top_mlp`.

    - A dense column's vector is piecewise linear over 16 quantiles, and up to 256 finer bins add to
      its wide part. So it needs no `etl.dense.bins`.
    - Every weight has an L2 penalty that is paid once an epoch, and so fades as the rows grow. The
      penalty on each column's wide weights is learnt, so a column of noise shrinks.
    - Tasks share the factors and the hidden layers. Each has its own wide weights, output layer and
      target statistics.
    - A sequence gives two fields: its newest entry, and the mean of all plus attention by each
      entry's age and likeness to the row's item. The model also sees whether that item is among
      them.
    - A vector is projected to a field. Two of equal length also add their dot product.
    - With counters, each key gives a field, and a second MLP that sees no rare id is blended in, at
      the share that validates best.
    """

    name, settings_class = "autofm", AutoFmSettings
    is_multi_task = reads_items = True
    # All products of the rows go straight to the logit, so they start small.
    tables = Tables(one_width=True, columns_per_task=1, largest_first_weight=0.02)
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
    # The penalties do most of dropout's work.
    search_space = USUAL_SPACE | {"dropout": [0.0, 0.1], "top_mlp": [[64], [128, 64], [256, 128]]}

    def __init__(self, settings: AutoFmSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        widths, counters = signature.widths, len(signature.counters)
        _, *self.tasks = keys = signature.task_keys
        self.features, self.width = len(widths), widths[0] - len(self.tasks) if widths else 16
        self.counter_fields = layers.CounterFields(counters, self.width) if counters else None
        lengths = list(signature.content_vectors.values())
        self.components, scalars = sum(lengths), len(signature.dense) - sum(lengths)
        self.numbers = len(signature.numbers) - self.components
        self.dense_fields = layers.DenseFields(self.numbers, self.width) if self.numbers else None
        self.content_fields = layers.ContentFields(lengths, self.width) if lengths else None
        shapes = signature.sequences.items()
        self._sequences = {name: layers.SequenceFields(own, self.width) for name, own in shapes}
        self.sequence_fields = nn.ModuleList(self._sequences.values())
        projected = len(lengths) + layers.SequenceFields.FIELDS * len(signature.sequences)
        self.fields = len(widths) + self.numbers + counters + projected
        top_widths = [self.fields * (self.width - 1) + scalars, *settings.top_mlp]
        self.top = layers.hidden_layers(settings, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)
        # The logarithm of a factor on each column's wide precision. Scoring does not use them.
        self.strictness = nn.Parameter(torch.zeros(len(widths) + self.numbers))
        of_tower = scalars + projected * self.width, [self.width] * len(widths)
        self.tower = layers.CounterTower(*of_tower) if counters else None
        self.terms = layers.TermWeights(self.width - 1) if self.tasks else None
        shared = 1 + scalars + (self.fields - len(widths)) * self.width + sum(settings.top_mlp[-1:])
        sizes = shared, len(widths), of_tower[0] + self.tower.HIDDEN if self.tower else 0
        self._heads = {task: layers.TaskHead(self.width - 1, *sizes) for task in self.tasks}
        self.heads = nn.ModuleDict({keys[task]: head for task, head in self._heads.items()})

    def forward(self, features: Features) -> dict[str, torch.Tensor]:
        own, *others = self._fused_members(features) or self.members(features)
        if tower := self.tower:
            own |= {
                task: torch.lerp(own[task], its, tower.share) for task, its in others[0].items()
            }
        return own

    def members(self, features: Features) -> list[dict[str, torch.Tensor]]:
        dense, projected = features.dense[:, self.components :], self._projected(features)
        numbers, of_counters = dense[:, : self.numbers], []
        if self.counter_fields:
            measures = self.counter_fields.scaled(dense[:, self.numbers :])
            dense = layers.side_by_side(numbers, measures)
            of_counters = [self.counter_fields(measures)]
        ids = [features.stacked()] if self.features else []
        wides = _TASK_SCALE * ids[0][:, :, self.width :].sum(1) if ids and self.tasks else None
        ids = [own[:, :, : self.width] if self.tasks else own for own in ids]
        of_numbers = [self.dense_fields(numbers)] if self.dense_fields else []
        others = [*of_numbers, *of_counters, *projected]
        if features.contexts:
            sums = self._sums_by_context(features.contexts, ids, numbers, others[len(of_numbers) :])
        else:
            sums = self._sums(layers.side_by_side(*ids, *others), slice(None))
        first = self._with_ids(dense, sums, others)
        if not self.tower:
            return [self._with_wides(first, wides)]
        inputs = layers.side_by_side(dense, *(fields.flatten(1) for fields in projected))
        vectors = ids[0].flatten(1) if ids else features.vectors
        of_label, hidden = self.tower(inputs, vectors)
        second = {self.signature.tasks[0].name: of_label}
        if self.tasks:
            shared = layers.side_by_side(inputs, hidden)
            second |= {task: head.on_tower(shared) for task, head in self._heads.items()}
        return [self._with_wides(own, wides) for own in (first, second)]

    def fused_objective(self, rows: int, threads: int) -> fused_autofm.FusedAutoFm | None:
        """It has the maths of `members` and `penalty`, so a change to those must reach it too."""
        if self.tasks or self._projections or self.settings.batch_norm or self.settings.dropout:
            return None
        if not blocks.suit(self.signature.tasks[0], rows, threads):
            return None
        columns, share = len(self.strictness), self.signature.tasks[0].weight
        priors = fused_autofm.Priors(_WIDE * columns, _FACTORS * columns * share, self._squares)
        return fused_autofm.FusedAutoFm(self, self.width, priors, threads)

    def _fused_members(self, features: Features) -> list[dict[str, torch.Tensor]]:
        """Only for scoring on a CPU."""
        dense, main = features.dense, self.signature.tasks[0].name
        if torch.compiler.is_exporting() or torch.is_grad_enabled() or not dense.is_cpu:
            return []
        if len(dense) < _LEAST_FUSED_ROWS or dense.dtype != torch.float32:
            return []
        kernel = self.fused_objective(len(dense), torch.get_num_threads())
        found = kernel.outputs(dense.numpy(), features.vectors.detach().numpy()) if kernel else []
        return [{main: torch.from_numpy(own)} for own in found]

    def choose(self, validation_loss: Callable[[], float]) -> None:
        if self.tower:
            self.tower.choose_share(validation_loss)

    def _projected(self, features: Features) -> list[torch.Tensor]:
        """The fields of `data.vectors` and of the sequences."""
        content, shapes = self.content_fields, self.signature.sequences.items()
        return ([content(features.dense[:, : self.components])] if content else []) + [
            self._sequences[name](features.sequences[name], features[shape.of])
            for name, shape in shapes
        ]

    def _with_wides(
        self, outputs: dict[str, torch.Tensor], wides: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        """`wides` is [rows, further tasks]. Both members have them: only the label is counted."""
        if wides is None:
            return outputs
        pairs = zip(self.tasks, wides.split(1, dim=1), strict=True)
        return outputs | {task: outputs[task] + own for task, own in pairs}

    def _sums(self, fields: torch.Tensor, places: list[int] | slice) -> _Sums:
        """Of the fields at these places. The first layer has zeros for their wide weights."""
        # Whole vectors are summed and multiplied, and the small results cut: slices are slow.
        weight = self._first.weight[:, : self.fields * (self.width - 1)]
        weight = functional.pad(torch.unflatten(weight, 1, (self.fields, -1))[:, places], (0, 1))
        bias = self._first.bias if isinstance(places, slice) or 0 in places else None
        hidden = functional.linear(fields.flatten(1), weight.flatten(1), bias)
        return fields.sum(1), (fields * fields).sum(1), hidden

    def _sums_by_context(
        self,
        contexts: Contexts,
        ids: list[torch.Tensor],
        numbers: torch.Tensor,
        others: list[torch.Tensor],
    ) -> _Sums:
        """The ids and numbers of a ranking request's context are summed once."""
        names, totals = [*self.signature.looked_up, *self.signature.numbers[self.components :]], []
        for is_shared in (True, False):
            places = [at for at, own in enumerate(names) if (own in contexts.features) == is_shared]
            of_ids = [at for at in places if at < self.features]
            of_numbers = [at - self.features for at in places[len(of_ids) :]]
            rows = contexts.once if is_shared else torch.clone
            parts = [rows(ids[0]).index_select(1, torch.tensor(of_ids))] if of_ids else []
            if self.dense_fields and of_numbers:
                parts.append(self.dense_fields(rows(numbers), of_numbers))
            if not is_shared:
                parts, places = parts + others, [*places, *range(len(names), self.fields)]
            if parts:
                own = self._sums(layers.side_by_side(*parts), places)
                totals.append(map(contexts.spread, own) if is_shared else own)
        sums, squares, hidden = (sum(own[1:], own[0]) for own in zip(*totals, strict=True))
        return sums, squares, hidden

    def _with_ids(
        self, dense: torch.Tensor, summed: _Sums, others: list[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        (sums, squares, hidden), main = summed, self.signature.tasks[0].name
        terms, wide = (sums * sums - squares)[:, :-1] / 2, sums[:, -1:]
        hidden, deep = self._deep(dense, hidden)
        if not self.terms:
            return {main: deep + torch.cat([terms, wide], dim=1).sum(1, keepdim=True)}
        outputs = {main: deep + wide + self.terms(terms)}
        shared = layers.side_by_side(wide, dense, *(own.flatten(1) for own in others), hidden)
        return outputs | {task: head(terms, shared) for task, head in self._heads.items()}

    @property
    def _first(self) -> nn.Linear:
        first, *_ = *self.top, self.output
        assert isinstance(first, nn.Linear)
        return first

    def _deep(self, dense: torch.Tensor, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The MLP's last hidden layer and output, from the factors' part of its first layer."""
        _, *others = *self.top, self.output
        if dense.shape[1]:
            hidden = torch.addmm(hidden, dense, self._first.weight[:, -dense.shape[1] :].T)
        last = hidden[:, :0]
        for layer in others:
            last, hidden = hidden, layer(hidden)
        return last, hidden

    def initialise(self, start: Start) -> None:
        super().initialise(start)
        signature = self.signature
        for task, head in self._heads.items():
            head.bias.fill_(start.biases[task])
        for name, fields in self._sequences.items():
            fields.draw(start.seed, name)
        if self.content_fields:
            self.content_fields.draw(start.seed)
        if not (self.dense_fields or self.counter_fields):
            return
        sample = start.sample()
        if self.dense_fields:
            self.dense_fields.fit(sample.scalars[:, : self.numbers], start.seed)
        if self.counter_fields and self.tower:
            self.counter_fields.fit(sample.scalars[:, self.numbers :], start.seed)
            bias, widths = start.biases[signature.tasks[0].name], signature.looked_up
            self.tower.fit(sample, dict.fromkeys(widths, self.width), signature.counters, bias)

    def penalty(self, features: Features, stats: TrainingStats) -> torch.Tensor:
        """Each row's share of the penalties. Over an epoch, each weight pays its own once.

        A looked-up weight pays 1/count of it wherever it is used, so a step touches only the
        batch's rows. The logarithms are the Laplace approximation's price for a loose prior: with
        them, training sets `strictness` by the marginal likelihood, and noise columns shrink.
        """
        columns, counts, vectors = len(self.strictness), stats.counts, features.vectors
        wide = _WIDE * columns * self.strictness.exp()
        of_ids, of_bins = wide[: self.features], wide[self.features :]
        of_tasks = {t: _WIDE * columns * head.strictness.exp() for t, head in self._heads.items()}
        # Outcomes of one event repeat each other's evidence about the factors that they share.
        share = sum(task.weight for task in self.signature.tasks)
        of_factors = of_ids.new_full((self.features, self.width - 1), _FACTORS * columns * share)
        of_wides = [of_ids, *(own * _TASK_SCALE**2 for own in of_tasks.values())]
        precisions = torch.cat([of_factors, torch.stack(of_wides, 1)], dim=1)
        own = ((vectors * vectors).reshape(len(vectors), *precisions.shape) * precisions).sum(2)
        own = own + torch.log1p(stats.curvature * counts / of_ids)
        for task, precision in of_tasks.items():
            own = own + torch.log1p(stats.task_curvatures[task] * counts / precision)

        shared = self._squares()
        if fields := self.dense_fields:
            in_bins = stats.curvature * stats.rows * fields.shares / of_bins[:, None]
            shared = shared + (of_bins[:, None] * fields.bins.square() + in_bins.log1p()).sum()
        return ((own / counts).sum(1) + shared / stats.rows) / 2

    def _squares(self) -> torch.Tensor:
        """Of the parameters whose precision is fixed, each times that."""
        linears = [layer for layer in (*self.top, self.output) if isinstance(layer, nn.Linear)]
        total, columns = self.strictness.square().sum(), len(self.strictness)
        total = total + _LAYERS * sum(layer.weight.square().sum() for layer in linears)
        if fields := self.dense_fields:
            ramps, lines = fields.weight[:, :-1].square(), fields.weight[:, -1].square()
            total = (
                total
                + (_RAMPS_FACTORS * ramps[..., :-1].sum() + _RAMPS_WIDE * ramps[..., -1].sum())
                + columns * (_FACTORS * lines[:, :-1].sum() + _WIDE * lines[:, -1].sum())
            )
        parts = *filter(None, [self.counter_fields, self.tower]), *self._projections
        return sum((part.penalty() for part in (*parts, *self._heads.values())), total)

    def after_step(self) -> None:
        """The penalty shrinks a dead unit's weights to subnormal numbers, which slow a CPU."""
        for parameter in (*self.top.parameters(), *(self.tower.parameters() if self.tower else ())):
            parameter.copy_(functional.hardshrink(parameter, _VANISHING))
        self.output.weight.copy_(functional.hardshrink(self.output.weight, _VANISHING))

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """The quick ones have as far to go as a table's rows."""
        bins = [self.dense_fields.bins] if self.dense_fields else []
        heads = [own for head in self._heads.values() for own in (head.strictness, head.bias)]
        projections = [own for part in self._projections for own in part.parameters()]
        factors: dict[nn.Parameter, float] = dict.fromkeys(projections, _PROJECTIONS_RATE_FACTOR)
        factors |= {own: _HEADS_RATE_FACTOR for h in self._heads.values() for own in h.weights}
        return factors | dict.fromkeys([self.strictness, *bins, *heads], _QUICK_RATE_FACTOR)

    @property
    def _projections(self) -> list[layers.ContentFields | layers.SequenceFields]:
        return [*filter(None, [self.content_fields]), *self._sequences.values()]
