"""The parts of `ortkit check` that need no ONNX Runtime."""

import json
import re

import numpy
import pytest

from ortkit.checking import advice, shapes, timing
from ortkit.checking.comparison import Comparison
from ortkit.checking.flow import Flow
from ortkit.checking.placement import Roles
from ortkit.checking.report import Agreement, CpuNode, Report, Timing
from ortkit.checking.trace import Kernel
from ortkit.checking.values import Values
from ortkit.cli import check_report, main
from ortkit.errors import InputError
from support import models
from support.bed import ROOT

USUAL = shapes.Scale(32, 224)
NOISE = numpy.random.default_rng(0).standard_normal(1000, "float32")


def flow_of(graph, **initializers):
    return Flow(models.structure(models.build(graph, **initializers)).graph)


def taking(inputs):
    return flow_of(f"({inputs}) => (float y) {{ y = Constant<value = float {{0}}>() }}")


@pytest.mark.parametrize(
    ("body", "largest", "has_floats", "role"),
    [
        ("s = Shape(x) y = Mul(s, s)", 2, False, "shape"),
        ("y = Mul(x, x)", 2, True, "compute"),
        ("y = Mul(ids, ids)", 2, False, "compute"),
        ("twice = Mul(ids, ids) y = Reshape(x, twice)", 2, False, "shape"),
        ("s = Shape(x) big = ConstantOfShape(s) y = Mul(big, big)", 4096, True, "compute"),
        ("r = RandomUniform<shape = [2]>() y = Mul(r, r)", 2, True, "compute"),
        ("y = Mul(s, s) s = Shape(x)", 2, False, "shape"),
        ("y = Cast<to = 1>(ids)", 512, True, "preparation"),
        ("y = Cast<to = 7>(x)", 512, True, "compute"),
    ],
)
def test_one_operator_is_harmless_or_compute_by_the_flow_of_its_data(body, largest, has_floats, role):
    flow = flow_of(f"(float[n, m] x, int64[k] ids) => (float[] y) {{ {body} }}")
    (step,) = (step for step in flow.steps if step.node.operator in ("Mul", "Cast"))
    kernel = Kernel("", step.node.operator, "CPU", step.position, calls=1, largest=largest, has_floats=has_floats)
    assert Roles(flow).of(kernel) == role


def test_nameless_nodes_are_told_apart_by_position_and_branches_by_scope():
    roles = Roles(
        flow_of("""(int64[2] x, bool flag) => (int64[] a, int64[] b, int64[] c) {
            s = Shape(x) a = Neg(s) b = Neg(x)
            c = If(flag) <
                then_branch = one () => (int64[] r) { v = Shape(x) r = Abs(v) },
                else_branch = other () => (int64[] r) { v = Identity(x) r = Sign(v) }
            >
        }""")
    )
    assert [roles.of(Kernel("", "Neg", "CPU", position, calls=1)) for position in (1, 2)] == ["shape", "compute"]
    assert [roles.of(Kernel("", operator, "CPU")) for operator in ("Abs", "Sign", "If")] == [
        "shape",
        "compute",
        "control",
    ]


@pytest.mark.parametrize(
    ("inputs", "wanted", "chosen"),
    [
        ("float[N, C, H, W] x", {}, [(1, 3, 224, 224)]),
        ("float[?, ?, ?, 3] x", {}, [(1, 224, 224, 3)]),
        ("int64[n] lengths, int64[n, words] ids, float speed", {}, [(1,), (1, 32), ()]),
        ("int64[batch, seq] ids, int64[batch, seq] mask", {"ids": (4, 7)}, [(4, 7), (4, 7)]),
        ("float[seq, batch, 5] x", {"batch": (8,)}, [(32, 8, 5)]),
    ],
)
def test_shapes(inputs, wanted, chosen):
    assert list(shapes.choose(taking(inputs), wanted, USUAL).values()) == chosen


@pytest.mark.parametrize(
    ("wanted", "lengths"),
    [
        ({}, [1, 32, 31]),
        ({"input_ids": (1, 8), "past_key": (1, 0, 8)}, [8, 8, 0]),
        ({"attention_mask": (1, 9)}, [1, 9, 8]),
    ],
)
def test_a_decoder_s_mask_covers_the_new_tokens_and_the_past(wanted, lengths):
    assert [shape[1] for shape in shapes.choose(flow_of(models.DECODER), wanted, USUAL).values()] == lengths


def test_the_first_layer_s_weights_settle_an_open_size():
    flow = flow_of("(float[b, bins, t] x) => (float[] y) { y = Conv<group = 2>(x, k) }", k=numpy.ones((4, 40, 3)))
    assert shapes.choose(flow, {}, USUAL) == {"x": (1, 80, 32)}


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"z": (1,)}, "the model's inputs are 'x', and its symbolic dimensions 'n'"),
        ({"x": (1, 9)}, "the model takes float32 of shape [n, 8]"),
        ({"x": (8,)}, "the model takes float32 of shape [n, 8]"),
        ({"x": (0, 8)}, "an empty tensor"),
        ({"n": (1, 2)}, "takes one number"),
    ],
)
def test_a_bad_shape(wanted, words):
    with pytest.raises(InputError, match=re.escape(words)):
        shapes.check(wanted, flow_of(models.WHOLE).graph, ())


def test_token_ids_span_their_table_and_are_the_same_each_time():
    flow = flow_of(models.DECODER)
    chosen = shapes.choose(flow, {"input_ids": (1, 200)}, USUAL)
    first, second = (
        {name: values.make(name, type) for name, type in flow.graph.inputs.items()}
        for values in (Values(flow, chosen, "signed"), Values(flow, chosen, "signed"))
    )
    assert set(first["input_ids"].flat) == set(range(8))
    assert first["attention_mask"].all()
    assert (first["input_ids"] == second["input_ids"]).all()


def with_first(value):
    return numpy.concatenate([[value], NOISE[1:]], dtype="float32")


@pytest.mark.parametrize(
    ("body", "device", "result", "verdict"),
    [
        ("y = Neg(x)", "webgpu", NOISE * 1.0001, "agrees"),
        ("y = Neg(x)", "webgpu", NOISE * 1.005, "differs"),
        ("y = Neg(x)", "cuda:1", NOISE * 1.005, "agrees"),
        ("y = Neg(x)", "cuda", with_first(9), "differs"),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", "webgpu", NOISE * 1.05, "agrees"),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", "webgpu", NOISE * 1.5, "differs"),
        ("h = Cast<to = 10>(x) s = Shape(h) y = Reshape(x, s)", "webgpu", NOISE * 1.05, "differs"),
        ("y = Neg(x)", "webgpu", with_first(1), "differs"),
        ("y = Round(x)", "webgpu", with_first(1), "agrees"),
        ("y = Round(x)", "webgpu", NOISE + 1, "differs"),
        ("y = Round(x)", "webgpu", with_first(numpy.nan), "differs"),
        ("y = RandomNormalLike(x)", "cuda", -NOISE, "random"),
        ("y = RandomNormalLike(x)", "cuda", with_first(numpy.inf), "differs"),
        ("y = Neg(x)", "cuda", NOISE[1:], "differs"),
    ],
)
def test_the_tolerance_suits_the_arithmetic(body, device, result, verdict):
    comparison = Comparison(flow_of(f"(float[n] x) => (float[n] y) {{ {body} }}"), device)
    assert comparison.judge({"y": result}, {"y": NOISE})[0].verdict == verdict


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ([{"b": 0.75, "a": 0.250001}], "agrees"),
        ([{"a": 0.75, "b": 0.25}], "differs"),
        ([], "differs"),
        (None, "differs"),
    ],
)
def test_a_sequence_of_maps(result, verdict):
    comparison = Comparison(flow_of(models.WHOLE), "cuda")
    assert comparison.judge({"y": result}, {"y": [{"a": 0.25, "b": 0.75}]})[0].verdict == verdict


@pytest.mark.parametrize(("seconds", "runs"), [(1 / 64, 64), (1 / 4, 10), (60, 2)])
def test_a_timing_leaves_the_first_call_out_and_keeps_to_its_budget(seconds, runs):
    clock = [0.0]
    measured = timing.measure(lambda: clock.append(clock[-1] + (seconds if clock[1:] else 512)), 1, lambda: clock[-1])
    assert measured == pytest.approx((1000 * seconds,) * 3 + (runs,), rel=1e-3)


def report_with(name="y", **milliseconds):
    timings = {
        way: Timing(ms, ms * 0.99, ms * 1.01, 100) for way, ms in {"bound": 5, "captured": 5, **milliseconds}.items()
    }
    output = Agreement(name, "agrees", 0, 0, 0, 0.02, "TF32")
    return Report("model.onnx", "cuda", placement={"CUDAExecutionProvider": 9}, outputs=(output,), timings=timings)


@pytest.mark.parametrize(
    ("milliseconds", "speed", "words"),
    [
        ({"cpu": 1, "run": 5}, "the CPU is 5.0 times as fast", "Stay on the CPU"),
        ({"cpu": 50, "run": 5.2}, "9.6 times as fast as the CPU", "a plain session.run()"),
        ({"cpu": 50, "run": 10}, "10.0 times as fast as the CPU", "Use session.bind() "),
        ({"cpu": 8, "run": 10, "captured": 2}, "4.0 times as fast as the CPU", "Use session.bind(graph=True) "),
    ],
)
def test_the_advice_is_the_simplest_way_that_no_other_beats(milliseconds, speed, words):
    report = report_with(**milliseconds)
    assert speed in advice.headline(report)
    assert words in advice.advice(report)


def test_bars_are_to_scale_in_any_encoding_and_a_model_cannot_drive_the_terminal():
    report = report_with("\x1b[2J", cpu=30, run=10.5)
    report.cpu_nodes = (CpuNode("", "\x1b[2J\n", "compute"),)
    plain, blocks = (check_report.terminal(report, False, encoding) for encoding in ("cp1252", "utf-8"))
    assert plain.isascii()
    assert "\x1b" not in plain
    assert [len(bar) for bar in re.findall("#+", plain)] == [30, 10, 5, 5]
    assert f" {'█' * 10}▌ " in blocks


def test_an_infinite_error_is_null_in_json():
    report = report_with(run=1)
    report.outputs = (report.outputs[0]._replace(verdict="differs", largest_error=numpy.inf),)
    document = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert (document["matches_cpu"], document["ok"], document["outputs"][0]["largest_error"]) == (False, False, None)


@pytest.mark.parametrize(
    "options",
    [*(["--shape", text] for text in ("1x3", "x=", "x=1xx3", "x=-1x3", "x=1.5", "x=²")), ["--seconds", "nan"]],
    ids=" ".join,
)
def test_a_bad_option_gets_one_line(capsys, options):
    assert main(["check", "model.onnx", "--json", *options]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert repr(options[1]) in output.err


def test_every_option_and_field_is_documented(capsys):
    page = (ROOT / "docs/check.md").read_text(encoding="utf-8")
    with pytest.raises(SystemExit):
        main(["check", "--help"])
    assert set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"} == set(re.findall(r"`(--[a-z-]+)", page))
    assert {*report_with().as_dict(), *Agreement._fields, *Timing._fields} <= set(re.findall(r"`(\w+)`", page))
