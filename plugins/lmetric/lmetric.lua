-- The same decisions as lmetric.cpp. The tests and the benchmarks hold the interpreter to that.
description = "Tokens to prefill times requests in flight, in the style of LMetric"

local exponent = parameter("batch_exponent", 1,
  {min = 0, max = 8, description = "The power of the batch size; 1 as published"})

function pick(request, workers)
  local tokens = request.prompt_tokens
  return lowest(workers, function(worker)
    return (worker.queued_tokens + tokens - worker.cached_tokens) * (worker.inflight + 1) ^ exponent
  end)
end
