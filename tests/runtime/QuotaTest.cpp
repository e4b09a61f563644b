#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "runtime/Cpu.h"

namespace irc::runtime {
namespace {

namespace fs = std::filesystem;

/// A copy of the few files under /proc and /sys that the quota is read from.
class Quota : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  void limitV1(const std::string& folder, const std::string& microseconds) const {
    write(folder + "/cpu.cfs_quota_us", microseconds);
    write(folder + "/cpu.cfs_period_us", "100000");
  }
  long quota() const { return cpuQuota(root.c_str()); }

  const std::string root = ::testing::TempDir() + "irc-quota-" + std::to_string(getpid());
};

TEST_F(Quota, IsTheTightestOfAGroupAndItsAncestors) {
  EXPECT_EQ(quota(), 0);
  write("/proc/self/cgroup", "0::/pods/pod:7/app");
  write("/proc/self/mountinfo",
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate");
  write("/sys/fs/cgroup/pods/pod:7/app/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pods/other/cpu.max", "100000 100000");
  write("/sys/fs/cpu.max", "100000 100000");
  EXPECT_EQ(quota(), 0);
  write("/sys/fs/cgroup/pods/pod:7/app/cpu.max", "700000 100000");
  EXPECT_EQ(quota(), 7);
  write("/sys/fs/cgroup/pods/cpu.max", "225000 50000");
  EXPECT_EQ(quota(), 5);
  write("/sys/fs/cgroup/cpu.max", "300000 100000");
  EXPECT_EQ(quota(), 3);
}

TEST_F(Quota, ComesFromTheCpuControllerOfVersion1) {
  write("/proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpuacct,cpu:/jobs/42\n0::/");
  write("/proc/self/mountinfo",
        "31 30 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 / /my\\040groups rw - cgroup cgroup rw,cpuacct,cpu");
  limitV1("/sys/fs/cgroup/cpuset/jobs/42", "100000");
  limitV1("/my groups/elsewhere", "100000");
  limitV1("/my groups/jobs/42", "-1");
  limitV1("/my groups/jobs", "400000");
  EXPECT_EQ(quota(), 4);
}

TEST_F(Quota, FollowsAMountThatShowsOnlyPartOfTheHierarchy) {
  write("/proc/self/mountinfo", "32 30 0:28 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu");
  limitV1("/sys/fs/cgroup/cpu", "600000");
  limitV1("/sys/fs/cgroup/cpu/worker", "200000");
  write("/proc/self/cgroup", "4:cpu:/docker/abc");
  EXPECT_EQ(quota(), 6);
  write("/proc/self/cgroup", "4:cpu:/docker/abc/worker");
  EXPECT_EQ(quota(), 2);
}

}  // namespace
}  // namespace irc::runtime
