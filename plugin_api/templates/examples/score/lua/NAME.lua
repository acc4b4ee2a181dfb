description = "Spares the fast workers, unless they would be much quicker than the others"

local delay_s = parameter("delay_s", 0.2, {min = 0, max = 3600, description = "What a fast worker costs"})

-- The seconds that are added to the delay which the strategy expects on this worker.
function score(request, worker)
  return worker.labels.tier == "fast" and delay_s or 0
end
