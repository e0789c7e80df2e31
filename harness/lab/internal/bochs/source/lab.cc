// The lab's machine in Bochs: the scheduler of its CPUs, idle time, a UART, and the channel to the host.
// The other ends are in ../bochs_amd64.go and ../channel_amd64.go.

#define NEED_CPU_REG_SHORTCUTS 1
#include "bochs.h"
#include "cpu/cpu.h"
#include "cpu/cpuid.h"
#include "iodev/iodev.h"
#include "lab.h"

#include <algorithm>
#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

Bit8u *lab_ram;
Bit64u lab_ram_size;

namespace {

// The descriptors that the host passes.
const int channel_fd = 3, clock_fd = 4;

void die(const char *what)
{
  perror(what);
  exit(1);
}

// A 16450 at COM1. Its output is the console. Its input is the channel's doorbell: a byte says that the host has sent something.
namespace uart {

enum { DATA, IER, IIR, LCR, MCR, LSR, MSR, SCRATCH };
const unsigned base = 0x3f8, irq = 4;

Bit8u stored[8], divisor[2];
bool rung, sent;

// cause is the value of IIR: received data, an empty transmitter, or nothing.
Bit8u cause() { return rung && (stored[IER] & 1) ? 4 : sent && (stored[IER] & 2) ? 2 : 1; }

void update_irq()
{
  if (cause() == 1)
    DEV_pic_lower_irq(irq);
  else
    DEV_pic_raise_irq(irq);
}

bool is_divisor(unsigned reg) { return reg <= IER && (stored[LCR] & 0x80); }

Bit32u read(void *, Bit32u port, unsigned)
{
  unsigned reg = port - base;
  if (is_divisor(reg)) return divisor[reg];
  Bit8u value = stored[reg];
  switch (reg) {
  case DATA: value = '!'; rung = false; break;
  case IIR: if ((value = cause()) == 2) sent = false; break;
  case LSR: value = 0x60 | rung; break; // The transmitter is always empty.
  case MSR: value = 0xb0; break;        // DCD, DSR and CTS
  }
  update_irq();
  return value;
}

void write(void *, Bit32u port, Bit32u value, unsigned)
{
  unsigned reg = port - base;
  if (is_divisor(reg)) {
    divisor[reg] = value;
    return;
  }
  if (reg == DATA) putchar(value);
  if (reg == DATA || (reg == IER && (value & ~stored[IER] & 2))) sent = true;
  stored[reg] = reg == IER ? value & 0xf : value;
  update_irq();
}

} // namespace uart

// The channel is a CPUID leaf, which needs no driver and no privilege. CPUID in a KVM guest always exits, so no guest reaches it.
namespace channel {

const Bit32u leaf = 0x4c616200;
enum { RECEIVE, SEND };

// awaited is set while the lab has read all that the host sent, and waits for the doorbell.
bool awaited;

// transfer moves bytes up to the end of one page, and returns how many. A page fault restarts the instruction.
Bit32u transfer(BX_CPU_C *cpu, Bit32u direction, bx_address address, Bit64u size)
{
  Bit8u bytes[4096];
  size = std::min<Bit64u>(size, sizeof bytes - PAGE_OFFSET(address));
  bx_phy_address physical = cpu->translate_linear(cpu->DTLB.get_entry_of(address), address, cpu->user_pl, direction == SEND ? BX_READ : BX_WRITE);
  ssize_t done;
  if (direction == SEND) {
    // This blocks while the host is behind, and the lab's time stands still.
    BX_MEM(0)->dmaReadPhysicalPage(physical, size, bytes);
    done = send(channel_fd, bytes, size, MSG_NOSIGNAL);
  } else if ((done = recv(channel_fd, bytes, size, MSG_DONTWAIT)) > 0) {
    BX_MEM(0)->dmaWritePhysicalPage(physical, done, bytes);
  } else if (done == 0) {
    exit(0); // The host has gone.
  } else if (errno == EAGAIN) {
    awaited = true;
  }
  if (done < 0 && errno != EAGAIN && errno != EINTR) die("the channel");
  return std::max<ssize_t>(done, 0);
}

// watch waits for the host for at most ns of real time, and rings the doorbell if it has sent something.
void watch(Bit64s ns)
{
  pollfd host = {awaited ? channel_fd : -1, POLLIN, 0};
  timespec timeout = {ns / 1000000000, ns % 1000000000};
  if (ppoll(&host, 1, &timeout, NULL) > 0) {
    awaited = false;
    uart::rung = true;
    uart::update_irq();
  }
}

} // namespace channel

// The CPUs take turns on one clock, which every instruction of either advances. So their TSCs agree exactly, and
// a turn is as close as two VPs come to running at once.
const Bit64u turn_ticks = 1000;
BX_CPU_C *running;

void end_turn(void *)
{
  bx_pc_system.kill_bochs_request = true; // This only makes cpu_loop return.
  running->async_event |= 1;
}

// The host reads the lab's time here, in microseconds.
volatile Bit64u *published_time;

void meet_host(void *)
{
  *published_time = bx_pc_system.time_usec();
  channel::watch(0);
}

// pace keeps idle time from passing faster than real time. It lets the clock make up for a second of slow emulation.
void pace()
{
  const Bit64s most_behind = 1000000000, most_ahead = 5000000;
  static Bit64s origin;
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  Bit64s ahead = Bit64s(bx_pc_system.time_nsec()) + origin - (now.tv_sec * 1000000000 + now.tv_nsec);
  if (ahead < -most_behind)
    origin -= ahead + most_behind;
  else if (ahead > most_ahead)
    channel::watch(ahead);
}

Bit64u pending_events()
{
  Bit64u sum = 0;
  for (unsigned n = 0; n < BX_SMP_PROCESSORS; n++) sum += BX_CPU(n)->pending_event;
  return sum;
}

// idle jumps from timer to timer until a CPU gets an event. With every CPU halted, events can only be added.
void idle()
{
  for (Bit64u before = pending_events(); pending_events() == before; pace())
    BX_TICKN(bx_pc_system.getNumCpuTicksLeftNextEvent());
}

} // namespace

void lab_run(void)
{
  lab_ram = BX_MEM(0)->get_vector(0);
  lab_ram_size = BX_MEM(0)->get_memory_len();
  published_time = (Bit64u *) mmap(NULL, sizeof(Bit64u), PROT_WRITE, MAP_SHARED, clock_fd, 0);
  if (published_time == MAP_FAILED) die("the clock");
  fflush(stdout);
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (unsigned port = uart::base; port < uart::base + 8; port++) {
    DEV_register_ioread_handler(NULL, uart::read, port, "lab", 1);
    DEV_register_iowrite_handler(NULL, uart::write, port, "lab", 1);
  }
  const unsigned meeting_us = 500;
  bx_pc_system.register_timer(&bx_pc_system, meet_host, meeting_us, true, true, "lab.host");
  int turn = bx_pc_system.register_timer_ticks(&bx_pc_system, end_turn, turn_ticks, false, false, "lab.turn");

  for (;;) {
    Bit64u began = bx_pc_system.time_ticks();
    bool active = false, wakeable = false;
    for (unsigned n = 0; n < BX_SMP_PROCESSORS; n++) {
      running = BX_CPU(n);
      bx_pc_system.kill_bochs_request = false;
      if (BX_SMP_PROCESSORS > 1) bx_pc_system.activate_timer_ticks(turn, turn_ticks, false);
      running->cpu_loop();
      active |= running->activity_state == BX_CPU_C::BX_ACTIVITY_STATE_ACTIVE;
      wakeable |= running->get_IF() != 0;
    }
    if (active || bx_pc_system.time_ticks() != began) continue;
    // Without ACPI, Linux powers off by halting with interrupts disabled.
    if (!wakeable) exit(0);
    bx_pc_system.deactivate_timer(turn);
    idle();
  }
}

void lab_cpuid(BX_CPU_C *cpu, cpuid_function_t *result)
{
  static const Bit32u hertz = SIM->get_param_num(BXPN_IPS)->get();
  switch (cpu->get_reg32(BX_32BIT_REG_EAX)) {
  // The models copy these leaves from real CPUs, but Bochs has no power management and no counters, and its TSC runs at ips.
  case 0x06: *result = {1 << 2 /* ARAT */, 0, 0, 0}; break;
  case 0x0a: *result = {}; break;
  case 0x15: *result = {1, 1, hertz, 0}; break;
  case 0x16: *result = {hertz / 1000000, hertz / 1000000, 100, 0}; break;
  case channel::leaf:
    *result = {channel::transfer(cpu, cpu->get_reg32(BX_32BIT_REG_ECX), cpu->get_reg64(BX_64BIT_REG_RSI), cpu->get_reg64(BX_64BIT_REG_RDI)), 0, 0, 0};
  }
}

// Bochs's own RDRAND is rand(3), seeded with the second of its start. Two labs would draw the same seeds.
Bit8u lab_random_byte(void)
{
  static Bit8u pool[256];
  static unsigned left;
  if (left == 0 && (left = getrandom(pool, sizeof pool, 0)) != sizeof pool) die("getrandom");
  return pool[--left];
}
