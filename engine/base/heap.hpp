#pragma once

namespace kvroute {

// What this process has allocated and not freed.
double heap_bytes();
// Gives the system back the pages that hold nothing.
void trim_heap();

}  // namespace kvroute
