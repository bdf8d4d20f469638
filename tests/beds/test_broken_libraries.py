"""More ways to break NVIDIA's libraries, each made from the real wheels."""

import json
import re

import pytest

from support import native
from support.bed import CUDA_11, CUDA_12, CUDNN_9_FOR_12, PLAIN_SCRIPT, SOUND_12, SOUND_13, cut_short, replace_file


@pytest.fixture
def cuda_12(make_bed):
    return make_bed(*SOUND_12).with_wheels_on_path().with_driver()


@pytest.fixture
def cuda_13(make_bed):
    return make_bed(*SOUND_13).with_wheels_on_path().with_driver()


def cudnn_opens_its_parts(bed):
    """As it must for the first convolution. This call needs no GPU."""
    code = "import ctypes; exit(ctypes.CDLL('libcudnn.so.9').cudnnCnnVersionCheck() != 0)"
    return bed.run(bed.python, "-c", code).returncode == 0


def test_the_search_is_the_real_loader_s(make_bed):
    bed = make_bed(*SOUND_12).with_wheels_on_path().with_driver()
    bed.doctor("--no-probe", "--save", "facts.json")
    lookups = json.loads((bed.folder / "facts.json").read_text())["facts"]["lookups"]
    ours = {found["soname"]: found["attempts"][-1]["path"] for found in lookups if found["stage"] == "load"}
    bed.variables["LD_DEBUG"] = "libs"
    trace = bed.run(
        bed.python, "-c", "import onnxruntime as o; o.InferenceSession('model.onnx', None, ['CUDAExecutionProvider'])"
    ).stderr
    initialised = set(re.findall(r"calling init: (\S+)", trace))
    assert {"libcublas.so.12", "libcudnn.so.9"} < set(ours)
    assert {path for soname, path in ours.items() if soname.startswith("libcu")} <= initialised


def test_cudnn_missing_where_it_is_linked(cuda_12):
    cuda_12.uninstall("nvidia-cudnn-cu12")
    assert cuda_12.plain() == "CPU"
    cuda_12.assert_found_and_cured("cudnn-missing", "libcudnn.so.9")


def test_cudnn_missing_where_only_the_first_convolution_would_tell(cuda_13):
    cuda_13.uninstall("nvidia-cudnn-cu13")
    assert cuda_13.plain() == "driver answers 100"
    cuda_13.assert_found_and_cured("cudnn-missing", "libcudnn.so.9")


def test_cufft_missing_where_few_operators_need_it_is_a_warning(cuda_13):
    cuda_13.uninstall("nvidia-cufft")
    report = cuda_13.doctor()
    assert (report.errors, report.codes) == ([], ["no-device", "cuda-lib-missing"])


def test_cudnn_for_cuda_12_written_over_that_for_13(cuda_13):
    cuda_13.install("--no-deps", CUDNN_9_FOR_12)
    assert cuda_13.doctor("--no-probe").errors == ["mixed-cuda-libs"]
    assert cuda_13.session_error() == "mixed-cuda-libs"
    cuda_13.assert_found_and_cured("mixed-cuda-libs", "built for CUDA 12", "nvidia-cudnn-cu13")


def test_uninstalling_one_cudnn_wheel_guts_the_other(cuda_13):
    cuda_13.install("--no-deps", CUDNN_9_FOR_12).uninstall("nvidia-cudnn-cu12")
    cuda_13.assert_found_and_cured("gutted-install", "nvidia-cudnn-cu13", "libcudnn.so.9 is missing")


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), cut_short], ids=["deleted", "cut"])
def test_a_part_of_cudnn_damaged(cuda_12, damage):
    assert cudnn_opens_its_parts(cuda_12)
    damage(cuda_12.file("nvidia/cudnn/lib/libcudnn_cnn.so.9"))
    assert not cudnn_opens_its_parts(cuda_12)
    assert cuda_12.session_error() == "cudnn-sublibrary-failed"
    cuda_12.assert_found_and_cured("cudnn-sublibrary-failed", "libcudnn_cnn.so.9")
    assert cudnn_opens_its_parts(cuda_12)


def test_a_cut_library_that_only_rare_operators_open(cuda_13):
    jit_link = cuda_13.file("nvidia/cu13/lib/libnvJitLink.so.13")
    replace_file(jit_link, jit_link.read_bytes() + bytes(8))
    assert cuda_13.doctor().codes == ["no-device", "package-files-mixed"]
    cut_short(jit_link)
    report = cuda_13.doctor()
    assert (report.errors, report.codes) == ([], ["no-device", "gutted-install"])
    cut_short(cuda_13.file("nvidia/cudnn/lib/libcudnn_adv.so.9"))
    assert cuda_13.session_error() == "cudnn-sublibrary-failed"
    cuda_13.assert_found_and_cured("cudnn-sublibrary-failed", "libcudnn_adv.so.9")


def test_a_part_of_another_cudnn_comes_first_on_the_path(cuda_12, make_bed):
    older = make_bed().install("--no-deps", "nvidia-cudnn-cu12==9.1.0.70")
    (cuda_12.folder / "stray").mkdir()
    (cuda_12.folder / "stray/libcudnn_heuristic.so.9").symlink_to(
        older.file("nvidia/cudnn/lib/libcudnn_heuristic.so.9")
    )
    cuda_12.put_on_path(cuda_12.folder / "stray")
    cuda_12.assert_found_and_cured("mixed-cuda-libs", "stray")


def test_cublas_cut_short(cuda_12):
    cut_short(cuda_12.file("nvidia/cublas/lib/libcublasLt.so.12"))
    assert cuda_12.plain() == "crash"
    assert cuda_12.session_error() == "gutted-install"
    cuda_12.assert_found_and_cured("gutted-install", "nvidia-cublas-cu12", "cut short")


def test_halves_of_two_cublas_releases(cuda_12, make_bed):
    older = make_bed().install("--no-deps", "nvidia-cublas-cu12==12.1.3.1")
    (cuda_12.folder / "stray").mkdir()
    (cuda_12.folder / "stray/libcublasLt.so.12").symlink_to(older.file("nvidia/cublas/lib/libcublasLt.so.12"))
    cuda_12.put_on_path(cuda_12.folder / "stray")
    assert cuda_12.plain() == "CPU"
    assert cuda_12.session_error() == "no-device"
    cuda_12.assert_found_and_cured("mixed-cuda-libs", "undefined symbol")


def test_cuda_12_linked_under_the_names_of_13(make_bed):
    bed = make_bed("onnxruntime-gpu==1.32.0", *CUDA_12).with_wheels_on_path().with_driver()
    for name in ("cublas", "cublasLt", "cudart"):
        library = bed.file(f"nvidia/*/lib/lib{name}.so.12")
        library.with_name(f"lib{name}.so.13").symlink_to(library)
    assert bed.plain() == "CPU"
    bed.assert_found_and_cured("cuda-major-mismatch", "is really lib")


def test_a_cuda_runtime_that_lacks_a_symbol(cuda_12):
    script = cuda_12.folder / "versions"
    script.write_text("libcudart.so.12 { global: *; };")
    native.library(cuda_12.folder / "old/libcudart.so.12", "void cudaMalloc(void) {}", f"-Wl,--version-script={script}")
    cuda_12.put_on_path(cuda_12.folder / "old")
    assert cuda_12.plain() == "CPU"
    assert cuda_12.session_error() == "no-device"
    cuda_12.assert_found_and_cured("cuda-minor-too-old", "undefined symbol")


def test_a_damaged_file_early_on_the_path_stops_the_loader(cuda_12):
    (cuda_12.folder / "lfs").mkdir()
    replace_file(cuda_12.folder / "lfs/libcufft.so.11", b"version https://git-lfs.github.com/spec/v1\n" * 4)
    cuda_12.put_on_path(cuda_12.folder / "lfs")
    assert cuda_12.plain() == "CPU"
    assert cuda_12.session_error() == "no-device"
    cuda_12.assert_found_and_cured("cuda-lib-missing", "not an ELF file")


def test_two_toolkits_and_cuda_home_names_the_wrong_one(make_bed, tmp_path):
    bed = make_bed(*SOUND_12).move_wheels_to(tmp_path / "cuda-12.9")
    bed.install(*CUDA_11).move_wheels_to(tmp_path / "cuda-11.8")
    bed.put_on_path(tmp_path / "cuda-11.8/lib64").with_driver().variables["CUDA_HOME"] = str(tmp_path / "cuda-11.8")
    assert bed.plain() == "CPU"
    loaded = bed.evaluate("import ortkit; result = ortkit.preload()")
    assert loaded
    assert all("cuda-12.9" in path for path in loaded)
    bed.assert_found_and_cured("libs-not-on-path", "cuda-12.9")


def test_a_start_up_hook_that_loads_the_libraries_is_no_false_alarm(make_bed):
    bed = make_bed(*SOUND_12).with_driver()
    paths = bed.evaluate("import ortkit; result = ortkit.preload()")
    (bed.site / "hook.pth").write_text(f"import ctypes; print('noise'); list(map(__import__('ctypes').CDLL, {paths}))")
    assert bed.plain() == "driver answers 100"
    assert bed.doctor().codes == ["no-device"]
    assert bed.doctor("--no-probe").codes == []


def test_a_release_that_loads_cuda_from_a_python_file(make_bed):
    bed = make_bed("onnxruntime-gpu==1.15.1", "numpy<2", python="3.9").with_driver()
    assert bed.plain() == "CPU"
    bed.assert_found_and_cured("cuda-lib-missing", "libcublasLt.so.11")


def test_a_release_whose_import_links_cuda_gets_the_same_set_as_its_provider(make_bed):
    bed = make_bed(*SOUND_13).install("onnxruntime-gpu==1.27.0").with_driver()
    assert bed.session_error() == "no-device"
    runtimes = bed.evaluate("""
        import ortkit
        ortkit.Session("model.onnx", device="cpu")
        result = sorted({line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line})
    """)
    assert runtimes == [str(bed.file("nvidia/cu13/lib/libcudart.so.13"))]
    assert "refused [no-device]" in bed.guarded(bed.python, "-c", PLAIN_SCRIPT).stderr
    bed.assert_found_and_cured("libs-not-on-path")


def test_tensorrt(cuda_13):
    report = cuda_13.doctor("--provider", "tensorrt")
    assert report.errors == ["tensorrt-missing"]
    assert "tensorrt-cu13-libs 10." in cuda_13.fix("--provider", "tensorrt", "--dry-run").stdout
    assert cuda_13.session_error("device='tensorrt'") == "tensorrt-missing"
    assert (
        cuda_13.session_error("providers=['TensorrtExecutionProvider', 'CUDAExecutionProvider']") == "tensorrt-missing"
    )

    native.library(cuda_13.site / "tensorrt_libs/libnvinfer.so.11")  # TensorRT is on no index that the tests may use
    assert (
        "needs TensorRT 10, but this environment has TensorRT 11" in cuda_13.doctor("--provider", "tensorrt").evidence
    )
