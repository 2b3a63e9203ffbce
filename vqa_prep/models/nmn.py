"""Neural module networks (Andreas et al., arXiv 1511.02799, the early version)."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from vqa_prep.core.query import MODULE_TYPES
from vqa_prep.grounding.fit import load_fit
from vqa_prep.models import calibrated, grounded, uncalibrated
from vqa_prep.models import nmn_modules as modules
from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.inputs import Batch, DataShape, Trace
from vqa_prep.models.layers import RegionInput, Regions, Words, masked_mean, recur
from vqa_prep.models.programs import Step, program_of
from vqa_prep.models.settings import NmnSettings

ATTENTION_TYPES = ("attend", "re-attend", "combine")
_GEOMETRIC = {f"re-attend[{name}]" for name in calibrated.RELATIONS}


class ModuleNetwork(nn.Module):
    """Runs each question's layout, with separate weights for each module such as attend[truck]."""

    def __init__(self, settings: NmnSettings, shape: DataShape) -> None:
        super().__init__()
        self.fixed = settings.modules == "fixed"
        self.answers = grounded.answers_of(shape.answers) if settings.grounded else shape.answers
        self.logic = AnswerLogic(self.answers)
        self.calibrated = settings.grounded and shape.revision > 2
        # An instance is a module with its word. Each type of module numbers its instances from 1,
        # and keeps row 0 for those that were rare or unseen in training.
        rows = dict.fromkeys(MODULE_TYPES, 1)
        self.ids = {}
        for instance in shape.instances:
            if not self._needs_no_weights(instance):
                kind = instance.partition("[")[0]
                self.ids[instance] = rows[kind]
                rows[kind] += 1

        width, hidden = settings.width, settings.module_width
        cells, answers = shape.grid**2, len(self.answers)
        self.types = nn.ModuleDict()
        if settings.grounded:
            if self.calibrated:
                fit = load_fit(shape.calibration) if shape.calibration else None
                self.attend = calibrated.Attend(fit, shape.image_part, shape.box_part)
                self.measure = calibrated.Measure(fit, self.answers)
            else:  # Stored by an earlier release: a run of revision 1 or 2 keeps its own modules.
                self.types.update(uncalibrated.modules_for(shape, self.answers))
            self.types["re-attend"] = modules.GeometricReAttend(rows["re-attend"], hidden)
            self.types["classify"] = grounded.Classify(
                rows["classify"], settings.classify_width, shape, answers
            )
            return
        self.types["attend"] = modules.Attend(rows["attend"], width, self.fixed)
        self.types["classify"] = modules.Classify(
            rows["classify"], width, settings.classify_width, answers, self.fixed
        )
        if self.fixed:
            self.types["re-attend"] = modules.GeometricReAttend(rows["re-attend"], hidden)
            self.types["measure"] = measure = modules.MassMeasure(rows["measure"], hidden, answers)
            if self.logic.yes_no and "measure[is]" in self.ids:
                measure.yes[self.ids["measure[is]"], self.logic.yes_no[0]] = 1
        else:
            self.types["re-attend"] = modules.DenseReAttend(rows["re-attend"], cells, hidden)
            self.types["combine"] = modules.DenseCombine(rows["combine"])
            self.types["measure"] = modules.DenseMeasure(
                rows["measure"], cells, hidden, answers, self.logic.yes_no
            )

    def knows(self, instance: str) -> bool:
        """Tell whether a module instance has weights of its own, or needs none."""
        return instance in self.ids or self._needs_no_weights(instance)

    def _needs_no_weights(self, instance: str) -> bool:
        is_logic = self.fixed and instance in modules.FIXED_LOGIC
        return is_logic or (self.calibrated and instance in _GEOMETRIC)

    def forward(self, regions: Regions, batch: Batch, trace: Trace | None) -> Tensor:
        """Run the batch's layouts from the leaves up, with one call for each height and operation.

        So layouts of one shape run as one batch, and other layouts share what calls they can. If
        `trace` is given, it gets the output of each step of the first question, by position.
        """
        programs = [program_of(layout) for layout in batch.layouts]
        groups: dict[tuple[int, str], list[tuple[int, int, Step]]] = defaultdict(list)
        for question, program in enumerate(programs):
            for position, step in enumerate(program):
                groups[step.height, self._operation(step)].append((question, position, step))

        attentions: list[Tensor] = []  # [n, N] each
        answers: list[Tensor] = []  # [n, A] each
        # Each step's row in `attentions` or `answers`, once that list is concatenated.
        row_of = [[0] * len(program) for program in programs]
        for (_, operation), nodes in sorted(groups.items()):
            table = [
                (
                    question,
                    self.ids.get(step.instance, 0),
                    *(row_of[question][i] for i in step.inputs),
                )
                for question, _, step in nodes
            ]
            questions, ids, *input_rows = torch.tensor(table, device=regions.mask.device).T
            node, names = nodes[0][2].node, [step.node.name for *_, step in nodes]
            scene = modules.Scene(regions, questions, names, batch.text_vectors)
            source = attentions if node.type in MODULE_TYPES else answers
            inputs = [torch.cat(source).index_select(0, rows) for rows in input_rows]

            if operation in self.types:
                output = self.types[operation](ids, scene, *inputs)
            elif operation in modules.FIXED_LOGIC:
                output = modules.FIXED_LOGIC[operation](*inputs)
            elif node.type in MODULE_TYPES:
                output = self._run_calibrated(nodes[0][2], scene, *inputs)
            else:
                output = self.logic(node, *inputs)

            results = answers
            if node.type in ATTENTION_TYPES:
                results, output = attentions, output * scene.mask
            start = sum(len(result) for result in results)
            for row, (question, position, _) in enumerate(nodes):
                row_of[question][position] = start + row
                if trace is not None and question == 0:
                    trace[str(position)] = output[row]
            results.append(output)
        return torch.cat(answers)[[rows[-1] for rows in row_of]]

    def _run_calibrated(self, step: Step, scene: modules.Scene, *inputs: Tensor) -> Tensor:
        """Run the steps that share an operation with `step`, by one of the calibrated modules."""
        if step.node.type == "measure":
            return self.measure(step.node.name, inputs[0], scene.boxes)
        if step.node.type == "re-attend":
            return calibrated.relate(step.node.name, inputs[0], scene.boxes)[0]
        words, V = self.attend.prepare(scene.words, step.is_colour), scene.V
        return self.attend(words, (V @ words.probes.float()[..., None]).squeeze(2), V, scene.mask)

    def _operation(self, step: Step) -> str:
        """Return the name of the operation that runs a step. Steps that share it run together."""
        kind = step.node.type
        if kind not in MODULE_TYPES or self._needs_no_weights(step.instance):
            return step.instance
        if self.calibrated and (kind == "measure" or step.is_colour):
            return "colour" if step.is_colour else step.instance
        # With fixed logic, run any other `combine[...]` as `combine[and]`.
        return "combine[and]" if self.fixed and kind == "combine" else kind


class QuestionReader(nn.Module):
    """An LSTM over the question. It learns answer priors, and the words that the layout drops."""

    def __init__(self, settings: NmnSettings, shape: DataShape) -> None:
        super().__init__()
        self.words = Words(shape.words, settings.word_width)
        self.lstm = nn.LSTM(settings.word_width, settings.lstm_width, batch_first=True)
        self.answer = nn.Linear(settings.lstm_width, len(shape.answers))

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the state after the last real token; zeros for an empty question."""
        vectors, mask = self.words(tokens)
        is_last = mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))
        return masked_mean(recur(self.lstm, vectors), is_last)


class Nmn(nn.Module):
    """The whole model: the module network, the LSTM, or a mix of their logits."""

    def __init__(self, settings: NmnSettings, shape: DataShape) -> None:
        super().__init__()
        self.use, self.module_weight = settings.use, settings.module_weight
        self.drop = nn.Dropout(settings.dropout)
        self.grounded, self.answers = settings.grounded, len(shape.answers)
        if self.use != "lstm" and not self.grounded:
            self.regions = RegionInput(shape, settings.stem_width)
            self.project = nn.Linear(self.regions.width, settings.width)
        if self.use != "lstm":
            self.network = ModuleNetwork(settings, shape)
        if self.use != "modules":
            self.reader = QuestionReader(settings, shape)
        learned = self.use == "both" and settings.mix == "learned"
        self.mix = nn.Linear(settings.lstm_width + settings.width, 1) if learned else None
        if self.grounded and self.use == "both":
            self.grounded_mix = grounded.Mix(settings.lstm_width, shape)
        # The calibrated modules have no parameters, and every batch needs one to learn.
        is_bare = self.use == "modules" and self.network.calibrated
        self.sharpness = nn.Parameter(torch.ones(())) if is_bare else 1.0

    def forward(self, batch: Batch, trace: Trace | None = None) -> Tensor:
        if self.use != "lstm":
            z_modules, regions = self.run_layouts(batch, trace)
            z_modules = z_modules[:, : self.answers]
            if self.use == "modules":
                return self.sharpness * z_modules
        h = self.drop(self.reader(batch.tokens))
        z_lstm = self.reader.answer(h)
        if self.use == "lstm":
            return z_lstm
        if self.grounded:
            return self.grounded_mix(batch, z_modules, h, z_lstm)

        # A weighted mean of the logits is a geometric mean of the two distributions.
        L: Tensor | float = self.module_weight
        if self.mix is not None:
            L = self.mix(torch.cat([h, masked_mean(regions.features, regions.mask)], 1)).sigmoid()
        return L * z_modules + (1 - L) * z_lstm

    def run_layouts(self, batch: Batch, trace: Trace | None = None) -> tuple[Tensor, Regions]:
        """Return the logits of the modules alone, and the regions as they saw them."""
        if self.grounded:
            regions = grounded.unstandardized_regions(batch)
        else:
            features, boxes, mask = self.regions(batch)
            regions = Regions(self.drop(self.project(features).relu()).float(), boxes, mask)
        # The modules are cheap, and products of many numbers near 1 need full precision.
        with torch.autocast(regions.mask.device.type, enabled=False):
            return self.network(regions, batch, trace), regions
