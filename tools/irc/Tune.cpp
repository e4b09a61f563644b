#include <nlohmann/json.hpp>

#include "Workbench.h"

namespace irc::cli {

Choices readChoices(const std::string& path) {
  const std::shared_ptr<const Source> source = readSource(path);
  try {
    return nlohmann::json::parse(source->text).get<Choices>();
  } catch (const nlohmann::json::parse_error& failure) {
    const size_t offset = std::min(std::max<size_t>(failure.byte, 1) - 1, source->text.size());
    throw error({source, offset, 1}, "the choices are not valid JSON");
  } catch (const nlohmann::json::exception&) {
    throw error(SourceLoc::named(path), "the choices must be an object of strings, as irc tune writes it");
  }
}

int tune(const Settings& settings) {
  const Workbench workbench(settings);
  const Inputs inputs = workbench.readInputs();
  return workbench.specialising(inputs, [&](Module module) {
    const std::vector<Tensor> arguments = workbench.arguments(module, inputs, true);
    const Tuning tuning = workbench.compiler().tune(workbench.sizedFor(std::move(module), arguments), arguments);
    writeFile(settings.output, nlohmann::json(tuning.choices).dump(2) + "\n");
    print(fmt::format("{}: {} of {} options beat the cost model's: {:.2f} us a call, from {:.2f}\n", settings.file,
                      tuning.choices.size(), tuning.optionsTried, tuning.microsecondsAfter, tuning.microsecondsBefore));
    return kSuccess;
  });
}

}  // namespace irc::cli
