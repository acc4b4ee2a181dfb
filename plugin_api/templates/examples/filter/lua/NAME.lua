description = "Keeps the fast workers for the tenant gold"

-- Whether this request may use this worker.
function filter(request, worker)
  return worker.labels.tier ~= "fast" or request.tenant == "gold"
end
