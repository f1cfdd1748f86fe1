"""Pictures take the same queue as tensors, and their decoded pixels are bounded."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from edgepack.runner.base.errors import EdgepackError, InputError
from edgepack.runner.runtime.predictor import RawResult
from edgepack.runner.service.core import limits
from edgepack.runner.service.core.frame_memory import FrameMemory
from edgepack.runner.service.core.messages import InferRequest, PredictRequest
from edgepack.runner.service.core.release import Release
from edgepack.runner.tasks import image_files
from edgepack.runner.tasks.frames import as_frame
from edgepack.runner.tasks.head_task import HeadTask
from edgepack.runner.tasks.task import Thresholds
from tests.runner.service.rig import InProcess, as_file, noise_frame, require_same, wait_until


@pytest.fixture
def served(tmp_path, finder):
    with InProcess(tmp_path, finder) as service:
        yield service.models.find("finder")


def predict(served, picture, *thresholds):
    request = PredictRequest(picture, Thresholds(*thresholds))
    with FrameMemory() as memory:
        return served.predict(lambda release: request, memory)


def test_waiting_frames_share_a_run_whatever_their_sizes_and_thresholds(served, finder_here):
    calls = [
        (noise_frame("rgb", (64, 48)), "rgb", 0.8, None),
        (noise_frame("nv12", (30, 50)), "nv12", 0.1, 0.9),
        (noise_frame("bgra", (9, 9)), "bgra", None, None),
        (noise_frame("gray", (90, 40)), "gray", 0.3, 0.1),
        (noise_frame("rgb", (32, 32)), "rgb", None, None),
    ]
    tensors = InferRequest({"x": np.zeros((1, 3, 32, 32), np.uint8)})
    with ThreadPoolExecutor(6) as pool, served.holding_requests():
        futures = []
        for pixels, format, *thresholds in calls:
            futures.append(pool.submit(predict, served, as_frame(pixels, format), *thresholds))
            wait_until(lambda: served.snapshot().queue_depth == len(futures))
        inferred = pool.submit(served.infer, lambda release: tensors)
        wait_until(lambda: served.snapshot().queue_depth == 6)
        for picture, score in ((b"text", None), (as_frame(*calls[0][:2]), 2)):
            with pytest.raises(InputError):
                predict(served, picture, score)
    for future, (pixels, format, score, iou) in zip(futures, calls, strict=True):
        wanted = finder_here.predict(pixels, format, score_threshold=score, iou_threshold=iou)
        require_same(future.result(), wanted)
    assert inferred.result().outputs["y"].shape == (1, 7, 16)
    counts = served.snapshot().statistics
    assert (counts.runs, counts.successes, counts.failures) == ({4: 1, 1: 2}, 6, 2)


def test_decoding_a_result_holds_no_model_and_its_failure_is_counted(served, monkeypatch):
    def decode(raw):
        assert served.running_since is None and not served.snapshot().queue_depth
        raise EdgepackError("The scores are NaN.")

    monkeypatch.setattr(RawResult, "decode", decode)
    with pytest.raises(EdgepackError, match="NaN"):
        predict(served, as_frame(noise_frame(), "rgb"))
    counts = served.snapshot().statistics
    assert (counts.successes, counts.failures) == (0, 1)


def test_a_result_that_cannot_be_decoded_costs_its_batch_nothing(served, finder_here, monkeypatch):
    def decode(raw, usual=RawResult.decode):
        if raw.thresholds.score == 0.5:
            raise EdgepackError("The scores are NaN.")
        return usual(raw)

    monkeypatch.setattr(RawResult, "decode", decode)
    with ThreadPoolExecutor(3) as pool, served.holding_requests():
        futures = []
        for score in (0.1, 0.5, 0.1):
            futures.append(pool.submit(predict, served, as_frame(noise_frame(), "rgb"), score))
            wait_until(lambda: served.snapshot().queue_depth == len(futures))
    assert "NaN" in str(futures.pop(1).exception())
    for future in futures:
        require_same(future.result(), finder_here.predict(noise_frame(), score_threshold=0.1))
    assert served.snapshot().statistics.runs == {3: 1}


def test_files_wait_undecoded_while_the_queue_holds_enough_pixels(served, monkeypatch):
    file, depths, read = as_file(noise_frame(size=(100, 100))), [], image_files.read_frame
    asked = threading.Semaphore(0)

    def ask():
        asked.release()
        return predict(served, file)

    def read_and_count(*arguments):
        depths.append(served.snapshot().queue_depth)
        return read(*arguments)

    # Room for one frame in the queue and one being decoded.
    monkeypatch.setattr(limits, "DECODED_BYTES", 100 * 100 * (4 + 8))
    monkeypatch.setattr(image_files, "read_frame", read_and_count)
    with ThreadPoolExecutor(6) as pool, served.holding_requests():
        futures = [pool.submit(ask) for _ in range(6)]
        assert all(asked.acquire() for _ in futures)
        wait_until(lambda: served.snapshot().queue_depth >= 2)
    assert all(len(future.result()) for future in futures) and max(depths) <= 1

    monkeypatch.setattr(limits, "DECODED_BYTES", 1)
    with pytest.raises(InputError, match="truncated"):
        predict(served, file[:-2000])
    assert len(predict(served, file))  # alone, and nothing is left of the failed one


def test_large_masks_are_made_for_one_request_at_a_time(served, monkeypatch):
    request = PredictRequest(as_frame(noise_frame(size=(100, 100)), "rgb"))
    monkeypatch.setattr(limits, "DECODED_BYTES", 100 * 100 * 4)
    with FrameMemory() as first, FrameMemory() as second:  # boxes alone wait for nothing
        assert all(len(served.predict(lambda release: request, each)) for each in (first, second))
    monkeypatch.setattr(HeadTask, "gives_masks", lambda task, outputs: True)
    with ThreadPoolExecutor(1) as pool:
        with FrameMemory() as memory:
            served.predict(lambda release: request, memory)
            waiting = pool.submit(predict, served, request.picture)
            wait_until(lambda: served.snapshot().statistics.runs[1] == 4)
            assert not wait([waiting], timeout=0.2).done
        assert len(waiting.result())


def test_a_stateful_model_is_refused(tmp_path, finder):
    with InProcess(tmp_path) as service:
        executor = service.load(finder)
        executor.manifest = executor.manifest._replace(states=["a state"])
        with pytest.raises(InputError, match="is stateful"):
            Release("1", executor).picture_fitter()
