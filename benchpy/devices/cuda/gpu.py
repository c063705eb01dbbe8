"""Runs and times work on a GPU.

A time is the device's alone. While the calls are launched, a kernel that only waits holds back all
streams. The clock starts when it ends, and stops when every stream is done. So the launches are
hidden, and work on a side stream counts.
"""

from collections.abc import Callable, Sequence

import torch
from cuda.bindings import driver

from benchpy.devices.clock import perf_counter
from benchpy.devices.cuda.calls import checked, described
from benchpy.devices.cuda.memory import Allocator, GpuBuffer
from benchpy.devices.device import Buffer, DeviceMemoryError, Placement
from benchpy.errors import Unsupported

# The wait counts cycles. No GPU has more in a second, so it lasts at least as long as asked.
_CYCLES_PER_SECOND = 3e9
# The least and the most seconds for which the streams are held back. A kernel that itself waits for
# the device can never be launched in time, so that there has to be a limit.
_SHORTEST_HOLD, _LONGEST_HOLD = 200e-6, 0.03
_ORDER_HOLD = 0.002


class Cuda:
    """Implements `Gpu`."""

    # The events around a sample take about 5 us, which is 1% of this.
    shortest_sample = 500e-6

    def __init__(self, index: int) -> None:
        torch.cuda.synchronize()  # This creates the context.
        self._context, self._allocator = checked(driver.cuCtxGetCurrent()), Allocator(index)
        self._l2_bytes = torch.cuda.get_device_properties(index).L2_cache_size
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._all_done = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        # The host's time to launch one call, as last seen.
        self._launch_seconds = _SHORTEST_HOLD

    def allocate(self, nbytes: int, placement: Placement) -> Buffer:
        try:
            return GpuBuffer(self._allocator, nbytes, placement)
        except DeviceMemoryError:
            torch.cuda.empty_cache()  # PyTorch keeps what earlier cases have freed.
            return GpuBuffer(self._allocator, nbytes, placement)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def time_calls(self, run: Callable[[], object], calls: int) -> float:
        self.synchronize()
        stream = torch.cuda.current_stream()
        self._hold(2 * calls * self._launch_seconds)
        self._start.record(stream)
        checked(driver.cuCtxWaitEvent(self._context, self._start.cuda_event))
        began = perf_counter()
        for _ in range(calls):
            run()
        self._launch_seconds = (perf_counter() - began) / calls
        checked(driver.cuCtxRecordEvent(self._context, self._all_done))
        checked(driver.cuStreamWaitEvent(stream.cuda_stream, self._all_done, 0))
        self._end.record(stream)
        self.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000

    def cache_flusher(self, buffers: Sequence[Buffer], tlb_bytes: int) -> Callable[[], None]:
        """It evicts all of L2 by reading. Writing would leave lines for the call to write back."""
        if tlb_bytes:
            raise Unsupported("Case not supported: --cold-cache with +tlb on a GPU")
        other_data = torch.ones(self._l2_bytes, device="cuda")

        def flush() -> None:
            other_data.sum()

        return flush

    def run_between(
        self, run: Callable[[], object], inputs: Sequence[Buffer], reuses: Sequence[Buffer]
    ) -> None:
        tensors = [each.bytes.data for each in inputs]
        saved = [each.clone() for each in tensors]
        for each in tensors:
            each.zero_()
        self.synchronize()
        self._hold(_ORDER_HOLD)
        for each, values in zip(tensors, saved, strict=True):
            each.copy_(values)
        run()
        for each in reuses:
            each.bytes.data.zero_()
        self.synchronize()

    def fault(self) -> str:
        (status,) = driver.cuCtxSynchronize()
        return "" if status == driver.CUresult.CUDA_SUCCESS else described(status)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, DeviceMemoryError | torch.OutOfMemoryError)

    def _hold(self, seconds: float) -> None:
        seconds = min(_SHORTEST_HOLD + seconds, _LONGEST_HOLD)
        torch.cuda._sleep(int(seconds * _CYCLES_PER_SECOND))
