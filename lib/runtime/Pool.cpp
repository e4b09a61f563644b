#include "Pool.h"

#include "Affinity.h"
#include "FloatMode.h"
#include "System.h"

// A job is announced by one store to `ticket`. Each thread's share of its tasks is cut into a few chunks, and one word
// per share says which are taken and how many are done. The owner takes chunks from the front, others from the back.
// That word carries the job's number, so nothing is reset between jobs, and a worker that wakes up late can take
// nothing. The caller therefore only ever waits for a chunk that is running, which also makes `fork` safe.
namespace irc::runtime {

/// Two cache lines, because CPUs fetch them in pairs.
constexpr int kApart = 128;

struct alignas(kApart) Crew {
  /// Takes the place of the pool's, so the pool's own workers never hear of these jobs.
  uint64_t ticket;
  const Team& team;
  void (*body)(void*, Crew&);
  void* context;
};

namespace {

constexpr int kMaxChunks = 4;
/// How many other shares a worker looks at. The caller looks at all of them.
constexpr int kNeighbours = 3;
/// How long a thread waits before it takes tasks from one that is at work. Their data would have to cross between the
/// cores, and back again for the next kernel.
constexpr int64_t kPatienceNanoseconds = 20'000;
/// An idle worker offers its CPU to other threads after the first time, and sleeps after the second.
constexpr int64_t kYieldAfterNanoseconds = 50'000;
constexpr int64_t kSleepAfterNanoseconds = 1'000'000;

constexpr int kJobShift = 16;
constexpr uint64_t kBelowJob = (uint64_t{1} << kJobShift) - 1;
/// A crew's last ticket.
constexpr uint64_t kDismissed = ~uint64_t{0};

/// A job's number, and below it how many threads share the job.
struct Ticket {
  uint64_t word;

  uint64_t job() const { return word & ~kBelowJob; }
  int threads() const { return static_cast<int>(word & kBelowJob); }
};

/// The counters below the job's number in a share's word, each as its unit.
enum Counter : uint64_t { TakenByOwner = 1, TakenByOthers = 1 << 4, Done = 1 << 8 };

int count(uint64_t word, Counter counter) { return static_cast<int>(word / counter % 16); }

struct alignas(kApart) ShareState {
  uint64_t word;
};

struct Pool {
  alignas(kApart) uint64_t ticket;
  Job job;
  int callerCpu;
  bool stopping;
  /// Where workers may run, and how often that has changed.
  uint64_t cpuChanges;
  alignas(kApart) sys::BitSet cpus;

  ShareState shares[kMaxThreads];
  alignas(kApart) int asleep[kMaxThreads];

  alignas(kApart) bool busy;
  // Whoever holds `busy` owns the rest.
  uint64_t lastJob;
  int workers;
  int process;
  bool cannotGrow;
  /// Who last looked at the CPUs, and when.
  sys::Thread lastCaller;
  int64_t lastLook;
  sys::Thread threads[kMaxThreads];
};

Pool pool;

/// One thread's tasks. Each chunk is half of what is left, so that the last ones, which others take, are small.
class Share {
 public:
  Share(int64_t tasks, int threads, int owner) {
    const int64_t each = tasks / threads;
    const int64_t extra = tasks % threads;
    size_ = each + (owner < extra ? 1 : 0);
    begin_ = each * owner + (owner < extra ? owner : extra);
    while (chunks_ < kMaxChunks && size_ >> chunks_ != 0) ++chunks_;
  }

  int chunks() const { return chunks_; }
  int64_t start(int chunk) const { return begin_ + size_ - (chunk < chunks_ ? size_ >> chunk : 0); }

 private:
  int64_t begin_ = 0;
  int64_t size_ = 0;
  int chunks_ = 0;
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// Spins, and tells how long it has been doing so. A short wait never reads the clock.
class Spinner {
 public:
  int64_t spin() {
    relax();
    if (++rounds_ % 64 != 0) return 0;
    const int64_t now = sys::nanoseconds();
    if (since_ == 0) since_ = now;
    return now - since_;
  }

 private:
  uint64_t rounds_ = 0;
  int64_t since_ = 0;
};

/// The last job that each thread has had a part in.
struct alignas(kApart) Participant {
  uint64_t job;
};
Participant participants[kMaxThreads];

/// Tells the kernel that this scratch memory holds nothing that it has left there.
void resetScratch(const Job& job, int self) {
  if (job.scratchStride > 0) __builtin_memset(job.scratch + self * job.scratchStride, 0, sizeof(int64_t));
}

void runChunk(Ticket ticket, const Share& share, int chunk, int self) {
  const Job& job = pool.job;
  if (participants[self].job != ticket.job()) resetScratch(job, self);
  participants[self].job = ticket.job();
  job.kernel(job.buffers, share.start(chunk), share.start(chunk + 1), job.scratch + self * job.scratchStride);
}

/// Runs chunks of `owner`'s share until all are taken. `finished` is `Done` if this thread has a chunk to report.
void drain(Ticket ticket, int owner, int self, uint64_t finished = 0) {
  // This may already belong to a later job, but then nothing can be taken below.
  const Share share(__atomic_load_n(&pool.job.tasks, __ATOMIC_ACQUIRE), ticket.threads(), owner);
  uint64_t* word = &pool.shares[owner].word;
  uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  for (;;) {
    if (Ticket{seen}.job() > ticket.job()) return;
    const uint64_t state = Ticket{seen}.job() == ticket.job() ? seen : ticket.job();
    const int front = count(state, TakenByOwner);
    const int back = count(state, TakenByOthers);
    // Taking the last chunk fills the count, so that it does not depend on `share`.
    if (front + back >= kMaxChunks) break;
    const int filler = front + back + 1 >= share.chunks() ? kMaxChunks - 1 - front - back : 0;
    const uint64_t next = state + finished + (owner == self ? TakenByOwner : TakenByOthers) + filler * TakenByOthers;
    if (!__atomic_compare_exchange_n(word, &seen, next, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) continue;
    runChunk(ticket, share, owner == self ? front : share.chunks() - 1 - back, self);
    finished = Done;
    seen = next;
  }
  if (finished) __atomic_fetch_add(word, finished, __ATOMIC_RELEASE);
}

/// The counters of `owner`'s share, which are all 0 until someone starts on it.
uint64_t progressOf(Ticket ticket, int owner) {
  const uint64_t word = __atomic_load_n(&pool.shares[owner].word, __ATOMIC_ACQUIRE);
  return Ticket{word}.job() == ticket.job() ? word & kBelowJob : 0;
}

/// The caller's wait for the other shares. It helps at once where the owner is absent, and later where it is slow.
void finishJob(int64_t tasks, Ticket ticket) {
  Spinner spinner;
  bool helped = false;
  const auto help = [&](int owner) { drain(ticket, owner, 0); };
  for (int owner = 1; owner < ticket.threads(); ++owner) {
    if (progressOf(ticket, owner) == 0) help(owner);
  }
  for (int owner = 0; owner < ticket.threads(); ++owner) {
    const int chunks = Share(tasks, ticket.threads(), owner).chunks();
    while (count(progressOf(ticket, owner), Done) < chunks) {
      const int64_t waited = spinner.spin();
      if (waited >= kPatienceNanoseconds && !helped) {
        for (int late = owner; late < ticket.threads(); ++late) help(late);
        helped = true;
        spinner = {};
      }
      // By now the worker has probably lost its CPU, and may need this one.
      constexpr sys::Time kNap = {0, 20'000};
      if (waited > kSleepAfterNanoseconds / 2) sys::sleepFor(&kNap, nullptr);
    }
  }
}

/// Whether a job is still running after a worker that has done its share has waited for a while.
template <typename IsLatest>
bool lingers(const IsLatest& isLatest) {
  for (Spinner spinner; isLatest();) {
    if (spinner.spin() >= kPatienceNanoseconds) return true;
  }
  return false;
}

template <typename IsLatest>
void takePart(Ticket ticket, int self, const IsLatest& isLatest) {
  drain(ticket, self, self);
  if (!lingers(isLatest)) return;
  for (int i = 1; i <= kNeighbours && i < ticket.threads(); ++i) drain(ticket, (self + i) % ticket.threads(), self);
}

void wake(int worker) {
  __atomic_store_n(&pool.asleep[worker], 0, __ATOMIC_SEQ_CST);
  sys::call(sys::kFutexCall, &pool.asleep[worker], sys::kFutexWakePrivate, 1);
}

/// The next ticket after `last` that gives worker `self` a share.
Ticket awaitTicket(Ticket last, int self) {
  const auto isNew = [&](Ticket ticket) { return ticket.word != last.word && self < ticket.threads(); };
  for (Spinner spinner;;) {
    const Ticket ticket{__atomic_load_n(&pool.ticket, __ATOMIC_ACQUIRE)};
    if (isNew(ticket)) return ticket;
    const int64_t idle = spinner.spin();
    if (idle > kSleepAfterNanoseconds) {
      __atomic_store_n(&pool.asleep[self], 1, __ATOMIC_SEQ_CST);
      if (!isNew({__atomic_load_n(&pool.ticket, __ATOMIC_SEQ_CST)})) {
        sys::call(sys::kFutexCall, &pool.asleep[self], sys::kFutexWaitPrivate, 1, nullptr);
      }
      __atomic_store_n(&pool.asleep[self], 0, __ATOMIC_RELAXED);
      spinner = {};
    } else if (idle > kYieldAfterNanoseconds) {
      sys::yield();
    }
  }
}

/// A worker starts with the affinity of the thread that made it. So callers keep telling it the process's.
void publishCpus() {
  constexpr int64_t kNanosecondsBetweenLooks = 10'000'000;
  const int64_t now = sys::nanoseconds();
  if (pool.lastCaller == sys::currentThread() && now - pool.lastLook < kNanosecondsBetweenLooks) return;
  pool.lastCaller = sys::currentThread();
  pool.lastLook = now;
  const sys::BitSet cpus = processCpus();
  if (__builtin_memcmp(&cpus, &pool.cpus, sizeof(cpus)) == 0) return;
  for (int i = 0; i < sys::BitSet::kWords; ++i) __atomic_store_n(&pool.cpus.words[i], cpus.words[i], __ATOMIC_RELAXED);
  __atomic_fetch_add(&pool.cpuChanges, 1, __ATOMIC_RELEASE);
}

/// A copy that a change tears is taken again with the next job.
void adoptCpus(uint64_t& changesSeen) {
  const uint64_t changes = __atomic_load_n(&pool.cpuChanges, __ATOMIC_ACQUIRE);
  if (changes == changesSeen) return;
  changesSeen = changes;
  sys::BitSet cpus{};
  for (int i = 0; i < sys::BitSet::kWords; ++i) cpus.words[i] = __atomic_load_n(&pool.cpus.words[i], __ATOMIC_RELAXED);
  sys::setAffinity(0, sizeof(cpus), &cpus);
}

/// Linux often starts or wakes a worker on its caller's CPU, and can leave the two there for many calls while another
/// CPU idles. Leaving that CPU out of the affinity mask for a moment moves the worker at once.
void leaveCallersCpu(int64_t& lastMove) {
  constexpr int64_t kNanosecondsBetweenMoves = 5'000'000;
  const int cpu = sys::currentCpu();
  if (cpu < 0 || cpu != __atomic_load_n(&pool.callerCpu, __ATOMIC_RELAXED)) return;
  const int64_t now = sys::nanoseconds();
  if (now - lastMove < kNanosecondsBetweenMoves) return;
  lastMove = now;
  sys::BitSet allowed{};
  if (sys::affinity(0, sizeof(allowed), &allowed) != 0) return;
  sys::BitSet others = allowed;
  others.words[cpu / 64] &= ~(uint64_t{1} << cpu % 64);
  if (sys::setAffinity(0, sizeof(others), &others) == 0) sys::setAffinity(0, sizeof(allowed), &allowed);
}

void* work(void* share) {
  const int self = static_cast<int>(static_cast<ShareState*>(share) - pool.shares);
  int64_t lastMove = 0;
  uint64_t cpuChangesSeen = 0;
  for (Ticket ticket{0};;) {
    ticket = awaitTicket(ticket, self);
    if (__atomic_load_n(&pool.stopping, __ATOMIC_RELAXED)) return nullptr;
    __builtin_prefetch(share, 1);
    adoptCpus(cpuChangesSeen);
    leaveCallersCpu(lastMove);
    takePart(ticket, self, [&] { return __atomic_load_n(&pool.ticket, __ATOMIC_RELAXED) == ticket.word; });
  }
}

void startWorkers(int wanted) {
  if (pool.workers == 0) pool.process = sys::processId();
  // Workers inherit this mask, which leaves the program's signals to its own threads.
  sys::BitSet all{};
  sys::BitSet old{};
  all.words[0] = ~uint64_t{0};
  sys::maskSignals(sys::kSetSignalMask, &all, &old);
  while (pool.workers < wanted && !pool.cannotGrow) {
    const int next = pool.workers + 1;
    pool.cannotGrow = sys::startThread(&pool.threads[next], nullptr, work, &pool.shares[next]) != 0;
    if (!pool.cannotGrow) pool.workers = next;
  }
  sys::maskSignals(sys::kSetSignalMask, &old, nullptr);
}

void workInCrew(void* context) {
  Crew& crew = *static_cast<Crew*>(context);
  const int self = crew.team.self();
  if (self == 0) {
    crew.body(crew.context, crew);
    return __atomic_store_n(&crew.ticket, kDismissed, __ATOMIC_RELAXED);
  }
  const KernelFloatMode floatMode;
  for (Ticket ticket{0}; ticket.word != kDismissed;) {
    const auto isLatest = [&] { return __atomic_load_n(&crew.ticket, __ATOMIC_RELAXED) == ticket.word; };
    if (self < ticket.threads()) takePart(ticket, self, isLatest);
    for (Spinner spinner; isLatest();) {
      if (spinner.spin() > kYieldAfterNanoseconds) sys::yield();
    }
    ticket.word = __atomic_load_n(&crew.ticket, __ATOMIC_ACQUIRE);
  }
}

bool tryAcquirePool() {
  return !__atomic_load_n(&pool.busy, __ATOMIC_RELAXED) && !__atomic_exchange_n(&pool.busy, true, __ATOMIC_ACQUIRE);
}

Ticket nextTicket(int threads) { return {++pool.lastJob << kJobShift | static_cast<uint64_t>(threads)}; }

/// Workers must be gone before `dlclose` unmaps their code. The pool stays busy, so later jobs run on their callers.
__attribute__((destructor)) void stopWorkers() {
  if (!tryAcquirePool() || pool.process != sys::processId()) return;
  __atomic_store_n(&pool.stopping, true, __ATOMIC_RELAXED);
  __atomic_store_n(&pool.ticket, nextTicket(kMaxThreads).word, __ATOMIC_SEQ_CST);
  for (int worker = 1; worker <= pool.workers; ++worker) wake(worker);
  for (int worker = 1; worker <= pool.workers; ++worker) sys::joinThread(pool.threads[worker], nullptr);
}

}  // namespace

void withCrew(const Team& team, void (*body)(void*, Crew&), void* context) {
  Crew crew{0, team, body, context};
  // Always the whole team: OpenMP ends the threads that a region leaves out.
  team.run(workInCrew, &crew, 0, 0);
}

void runJob(const Job& job, int threads, Crew* crew) {
  // The workers that start below inherit this.
  const KernelFloatMode floatMode;
  if (threads > kMaxThreads) threads = kMaxThreads;
  if (threads > job.tasks) threads = static_cast<int>(job.tasks);
  if (threads <= 1 || !tryAcquirePool()) {
    resetScratch(job, 0);
    if (job.tasks > 0) job.kernel(job.buffers, 0, job.tasks, job.scratch);
    return;
  }
  if (!crew && pool.workers < threads - 1 && !pool.cannotGrow) startWorkers(threads - 1);
  if (!crew) publishCpus();

  // Plain stores only, with the first chunk already taken: an atomic step here would wait for other cores' caches.
  const int cpu = sys::currentCpu();
  const Ticket ticket = nextTicket(threads);
  const Share own(job.tasks, threads, 0);
  const uint64_t filler = own.chunks() == 1 ? (kMaxChunks - 1) * TakenByOthers : 0;
  __atomic_store_n(&pool.shares[0].word, ticket.job() + TakenByOwner + filler, __ATOMIC_RELAXED);
  pool.job.kernel = job.kernel;
  pool.job.buffers = job.buffers;
  pool.job.scratch = job.scratch;
  pool.job.scratchStride = job.scratchStride;
  __atomic_store_n(&pool.callerCpu, cpu, __ATOMIC_RELAXED);
  __atomic_store_n(&pool.job.tasks, job.tasks, __ATOMIC_RELEASE);
  __atomic_store_n(crew ? &crew->ticket : &pool.ticket, ticket.word, __ATOMIC_RELEASE);
  // Without a fence, a worker that is falling asleep right now may miss this job. That costs time only.
  for (int worker = 1; !crew && worker < threads; ++worker) {
    if (__atomic_load_n(&pool.asleep[worker], __ATOMIC_RELAXED)) wake(worker);
  }

  runChunk(ticket, own, 0, 0);
  drain(ticket, 0, 0, Done);
  finishJob(job.tasks, ticket);
  __atomic_store_n(&pool.busy, false, __ATOMIC_RELEASE);
}

}  // namespace irc::runtime
