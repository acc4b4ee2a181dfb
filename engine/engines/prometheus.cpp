#include "engine/engines/prometheus.hpp"

#include "base/text.hpp"

namespace kvroute {

std::optional<std::string> MetricSample::label(std::string_view name) const {
  for (std::size_t at = 0;;) {
    const std::size_t equals = labels.find("=\"", at);
    if (equals == std::string_view::npos) return std::nullopt;
    const bool wanted = trim(labels.substr(at, equals - at)) == name;
    std::string text;
    for (at = equals + 2; at < labels.size() && labels[at] != '"'; ++at) {
      const bool escaped = labels[at] == '\\' && at + 1 < labels.size();
      at += escaped ? 1 : 0;
      text += escaped && labels[at] == 'n' ? '\n' : labels[at];
    }
    if (wanted) return text;
    at = labels.find(',', at);
    if (at++ == std::string_view::npos) return std::nullopt;
  }
}

std::vector<MetricSample> find_samples(std::string_view text, std::string_view name) {
  std::vector<MetricSample> samples;
  for (std::size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    if (at != 0 && text[at - 1] != '\n') continue;
    std::string_view rest = text.substr(at + name.size());
    rest = rest.substr(0, rest.find('\n'));
    MetricSample sample;
    if (const std::size_t close = rest.rfind('}'); rest.starts_with('{') && close != std::string_view::npos) {
      sample.labels = rest.substr(1, close - 1);
      rest.remove_prefix(close + 1);
    }
    if (!rest.starts_with(' ')) continue;
    rest = trim(rest);
    if (const std::optional<double> value = parse_number(rest.substr(0, rest.find(' ')))) {
      sample.value = *value;
      samples.push_back(sample);
    }
  }
  return samples;
}

}  // namespace kvroute
