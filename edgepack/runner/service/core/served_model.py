"""One name in the service: its queue of requests, and the release that answers them."""

import contextlib
import threading
import time
from typing import Callable, Iterator, List, Optional, Sequence, Union

from ...runtime.executor import Executor
from ...runtime.predictor import Predictor
from ...tasks.frames import Frame
from ...tasks.results import Result
from ...tasks.task import Thresholds
from . import limits
from .errors import MissingRowsError, UnavailableError
from .frame_memory import FrameMemory
from .job_runner import JobRunner
from .jobs import FrameRequest, Job
from .messages import Decoder, InferRequest, InferResponse, PictureDecoder, PredictRequest
from .release import Release
from .sequences import Sequences
from .statistics import ModelSnapshot, Statistics


class ServedModel:
    """There is no worker thread, as each switch between threads costs some 50 µs.

    The request at the head of the queue runs the model on its own thread, for itself and for
    those behind it that fit the same batch, and then wakes the next.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.release: Optional[Release] = None
        # Why there is no release.
        self.fault = "it is still loading"
        self.running_since: Optional[float] = None

        # Guards the queue and the statistics.
        self._queue_lock = threading.Lock()
        self._queue: List[Job] = []
        self._statistics = Statistics()

        # Held during a run, and to change the release.
        self._run_lock = threading.RLock()
        self._runner: Optional[JobRunner] = None
        self._sequences = Sequences()
        self._decode_lock = threading.Lock()

    def ready_release(self, wait: bool = True) -> Release:
        """With `wait`, the gap between two releases that do not fit in memory is not an error."""
        release = self.release
        if release is None and wait:
            with self._run_lock:
                release = self.release
        if release is None:
            raise UnavailableError(f"{self.name} is not ready: {self.fault}")
        return release

    def snapshot(self) -> ModelSnapshot:
        with self._queue_lock:
            return ModelSnapshot(self.name, self.release, len(self._queue), self._statistics.copy())

    def switch_to(
        self, release: Release, executor: Executor, predictor: Optional[Predictor]
    ) -> None:
        """Switch between two requests, and free the release that served before."""
        self._switch(release, JobRunner(executor, predictor, self._sequences))

    def unload(self) -> None:
        self._switch(None, None)

    def check(self) -> None:
        """Raise unless the release, if there is one, still gives the right answers."""
        with self.holding_requests():
            if self._runner:
                self._runner.executor.check()

    @contextlib.contextmanager
    def holding_requests(self) -> Iterator[None]:
        with self._run_lock:
            self.running_since = time.monotonic()  # a health check can hang as a request can
            try:
                yield
            finally:
                self.running_since = None

    @contextlib.contextmanager
    def holding_requests_if_free(self, patience: float) -> Iterator[bool]:
        """False, with nothing held, if a run or a load goes on for longer than `patience`."""
        is_held = self._run_lock.acquire(timeout=patience)
        try:
            yield is_held
        finally:
            if is_held:
                self._run_lock.release()

    def infer(self, decode: Decoder) -> InferResponse:
        response: InferResponse = self._answer(decode).response
        return response

    def predict(self, decode: PictureDecoder, memory: FrameMemory) -> Result:
        """The model is held only for the run, and not while a picture is read or decoded."""
        job = self._answer(lambda release: _read_frame(decode(release), release, memory))
        return self._decode(job, memory)

    def predict_frames(self, frames: Sequence[Frame], thresholds: Thresholds) -> List[Result]:
        """They queue one batch at a time, so that other requests get their turn in between."""
        results: List[Result] = []
        while len(results) < len(frames):
            release, runner = self.release or self.ready_release(), self._runner
            release.picture_fitter()
            batch = frames[len(results) :][: runner.most_frames if runner else 1]
            jobs = [Job(release, FrameRequest(frame, thresholds)) for frame in batch]
            for job in jobs:
                self._join_queue(job, has_queued=True)
            for job in jobs:
                self._wait_or_lead(job)
            for job in jobs:
                job.raise_error()
                if not job.response:  # a new release takes it and those after it
                    break
                with FrameMemory() as memory:
                    results.append(self._decode(job, memory))
        return results

    def _decode(self, job: Job, memory: FrameMemory) -> Result:
        job.request = None  # frees the frame
        try:
            result = memory.decode(job.response)
        except Exception:
            with self._queue_lock:
                self._statistics.count_failure(sum(job.seconds))
            raise
        with self._queue_lock:
            self._statistics.count_success(*job.seconds)
        return result

    def _answer(self, decode: Callable[[Release], Union[InferRequest, FrameRequest]]) -> Job:
        has_queued = False
        while True:
            try:
                release = self.release or self.ready_release()
                job = Job(release, decode(release))
                self._join_queue(job, has_queued)
            except MissingRowsError:
                raise
            except Exception:
                with self._queue_lock:
                    self._statistics.count_refusal()
                raise
            self._wait_or_lead(job)
            if job.response:
                return job
            job.raise_error()
            has_queued = True
            job.request = None  # or its frame would stay beside the new one

    def _wait_or_lead(self, job: Job) -> None:
        if job.turn:
            job.turn.acquire()
        if not (job.response or job.error):
            self._lead(job)

    def _switch(self, release: Optional[Release], runner: Optional[JobRunner]) -> None:
        with self._run_lock:
            old = self._runner
            self.running_since = None
            self.release, self._runner = release, runner
            self._sequences.restart_all()
        if old:
            old.executor.close()

    def _join_queue(self, job: Job, has_queued: bool) -> None:
        with self._queue_lock:
            if self._queue:
                # A request that was let in once is not turned away because of a new release.
                if len(self._queue) >= limits.QUEUE_LENGTH and not has_queued:
                    raise UnavailableError(
                        f"{limits.QUEUE_LENGTH} requests are waiting already. Try again shortly."
                    )
                job.turn = threading.Lock()
                job.turn.acquire()
            self._queue.append(job)

    def _lead(self, first: Job) -> None:
        jobs, is_batch = [first], False
        with self._run_lock:
            started = self.running_since = time.monotonic()
            runner = self._runner
            if runner and first.release is self.release:
                if len(self._queue) > 1:
                    jobs = runner.companions(first, self._queue[1:])
                    is_batch = len(jobs) > 1 and runner.run_together(jobs)
                if not is_batch:
                    for job in jobs:
                        runner.run_alone(job)
            self.running_since = None
        with self._queue_lock:
            now, counts = time.monotonic(), self._statistics
            seconds = now - started
            if is_batch and first.response:
                counts.count_run(len(jobs), seconds)
            for job in jobs:
                self._queue.remove(job)
                if job.response:
                    if type(job.request) is FrameRequest:  # decoding it may yet fail
                        job.seconds = started - job.arrived, seconds
                    else:
                        counts.count_success(started - job.arrived, seconds)
                    if not is_batch:
                        counts.count_run(1, seconds / len(jobs))
                elif job.error:
                    counts.count_failure(now - job.arrived)
            next_leader = self._queue[0] if self._queue else None
        if next_leader:
            next_leader.wake()
        if type(first.request) is FrameRequest:
            # Threads that decode side by side lose most of their time in trading the GIL.
            with self._decode_lock:
                _decode_small_results(jobs)
                _wake_followers(jobs)
        else:
            _wake_followers(jobs)


def _decode_small_results(jobs: List[Job]) -> None:
    """Masks are left to each request, which has to wait for their memory."""
    for job in jobs:
        raw = job.response
        if raw and not raw.gives_masks:
            with contextlib.suppress(Exception):  # its own thread meets the error again
                job.response = raw._replace(decoded=raw.decode())


def _wake_followers(jobs: List[Job]) -> None:
    for job in jobs[1:]:
        job.wake()


def _read_frame(request: PredictRequest, release: Release, memory: FrameMemory) -> FrameRequest:
    """Whatever is wrong with a request shows here, before it can share a batch."""
    picture, thresholds = request
    image = release.picture_fitter().image
    thresholds.validate()
    frame = picture if isinstance(picture, Frame) else memory.read(picture, image)
    return FrameRequest(frame, thresholds)
