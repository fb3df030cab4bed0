// Runs the test kit's conformance suite on the plug-in's engine: `check_plugin PLUGIN`.
#include <treadle/testing/conformance.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) return 2;
  treadle::Registry registry;
  registry.load_plugin(arguments[1]);
  const treadle::testing::ConformanceReport report = treadle::testing::check_conformance(registry, "rectifier");
  for (const std::string& name : report.passed) std::cout << "passed: " << name << '\n';
  for (const std::string& failure : report.failures) std::cout << "FAILED: " << failure << '\n';
  return report.failures.empty() ? 0 : 1;
}
