description = "The least work ahead of the first token"

local inflight_tokens = parameter("inflight_tokens", 100,
  {min = 0, max = 1e6, description = "What a request in flight costs, in prompt tokens"})

-- It may be asked about one request several times, so it changes nothing.
function pick(request, workers)
  return lowest(workers, function(worker)
    local uncached = request.prompt_tokens - worker.cached_tokens
    return worker.queued_tokens + uncached + inflight_tokens * worker.inflight
  end)
end
