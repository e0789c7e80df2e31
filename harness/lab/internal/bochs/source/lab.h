// What the patches call in lab.cc.

#ifndef CLONECHECK_LAB_H
#define CLONECHECK_LAB_H

struct cpuid_function_t;

// lab_run replaces the main loop, and does not return.
void lab_run(void);

// lab_cpuid runs after each CPUID in VMX root mode, and may change its result.
void lab_cpuid(BX_CPU_C *cpu, cpuid_function_t *result);

Bit8u lab_random_byte(void);

// LAB_MAX_CPUS is also the limit in ../cpu_amd64.go.
const unsigned LAB_MAX_CPUS = 8;

// lab_ept_epoch counts each CPU's INVEPTs.
extern Bit64u lab_ept_epoch[LAB_MAX_CPUS];

extern Bit8u *lab_ram;
extern Bit64u lab_ram_size;

// lab_is_ram is false for the first MiB and for the fourth GiB, which hold the ROMs and the devices.
inline bool lab_is_ram(bx_phy_address address)
{
  return address >= (1 << 20) && (address >> 30) != 3 && address < lab_ram_size;
}

#endif
