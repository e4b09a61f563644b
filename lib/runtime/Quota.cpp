#include "Cpu.h"
#include "Text.h"

// See cgroups(7) and proc_pid_mountinfo(5). A group's limit binds all groups below it.
namespace irc::runtime {
namespace {

enum class Version : uint8_t { V1, V2 };

/// Of two limits, of which 0 is none.
long tighter(long a, long b) { return a == 0 || (b > 0 && b < a) ? b : a; }

/// The first two numbers in a file; 0 for what is missing or is no number.
struct NumberPair {
  long first = 0;
  long second = 0;
};

NumberPair readNumbers(const char* folder, const char* name) {
  Lines lines(Path("%s/%s", folder, name).text);
  char* rest = lines.next();
  if (!rest) return {};
  const long first = sys::parseLong(rest, &rest, 10);
  return {first, sys::parseLong(rest, &rest, 10)};
}

long quotaOfGroup(const char* folder, Version version) {
  const auto [time, period] = version == Version::V2 ? readNumbers(folder, "cpu.max")
                                                     : NumberPair{readNumbers(folder, "cpu.cfs_quota_us").first,
                                                                  readNumbers(folder, "cpu.cfs_period_us").first};
  return time > 0 && period > 0 ? (time + period - 1) / period : 0;
}

/// Whether a list with commas has the CPU controller, and not just `cpuset` or `cpuacct`.
bool listsCpu(char* list) {
  while (const char* name = sys::takeField(&list, ",")) {
    if (sys::compare(name, "cpu") == 0) return true;
  }
  return false;
}

/// The mount table writes a space or a backslash as a backslash and three octal digits.
const char* unescaped(char* field) {
  char* out = field;
  for (const char* in = field; *in; ++out) {
    const bool isEscape = in[0] == '\\' && in[1] && in[2] && in[3];
    *out = isEscape ? static_cast<char>((in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0')) : *in;
    in += isEscape ? 4 : 1;
  }
  *out = '\0';
  return field;
}

/// The rest of `group` after `top`. A container may be shown only its own group, under another name; that gives "".
const char* pathBelow(const char* top, const char* group) {
  if (sys::compare(top, "/") == 0) return group;
  for (; *top && *top == *group; ++top) ++group;
  return !*top && *group == '/' ? group : "";
}

/// The tightest limit from `group` upwards, as far as any mount shows its ancestors.
long quotaInHierarchy(const char* root, const char* group, Version version) {
  long quota = 0;
  Lines mounts(Path("%s/proc/self/mountinfo", root).text);
  while (char* line = mounts.next()) {
    // ID PARENT DEVICE TOP MOUNT-POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
    const auto take = [&line](int skipped = 0) {
      while (skipped-- > 0) sys::takeField(&line, " ");
      return sys::takeField(&line, " ");
    };
    char* top = take(3);
    char* mountPoint = take();
    while (line && sys::compare(take(), "-") != 0) continue;
    if (!line || sys::compare(take(), version == Version::V2 ? "cgroup2" : "cgroup") != 0) continue;
    if (version == Version::V1 && !listsCpu(take(1))) continue;

    const char* below = pathBelow(unescaped(top), group);
    Path folder("%s%s%s", root, unescaped(mountPoint), below);
    const char* const mountEnd = folder.text + sys::length(root) + sys::length(mountPoint);
    for (char* end = folder.text + sys::length(folder.text); end && end >= mountEnd;
         end = sys::findLast(folder.text, '/')) {
      *end = '\0';
      quota = tighter(quota, quotaOfGroup(folder.text, version));
    }
  }
  return quota;
}

}  // namespace

long cpuQuota(const char* root) {
  long quota = 0;
  Lines groups(Path("%s/proc/self/cgroup", root).text);
  while (char* line = groups.next()) {
    // ID:CONTROLLERS:PATH, where version 2 has no controllers.
    sys::takeField(&line, ":");
    char* controllers = sys::takeField(&line, ":");
    if (!line) continue;
    const Version version = *controllers ? Version::V1 : Version::V2;
    if (version == Version::V2 || listsCpu(controllers)) quota = tighter(quota, quotaInHierarchy(root, line, version));
  }
  return quota;
}

}  // namespace irc::runtime
