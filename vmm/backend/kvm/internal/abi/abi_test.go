package abi

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var requests = []Request{
	GetAPIVersion, CreateVM, GetMSRIndexList, CheckExtension, GetVCPUMmapSize, GetSupportedCPUID, CreateVCPU,
	SetUserMemoryRegion, SetTSSAddr, SetClock, GetClock, EnableCap, SignalMSI, Run, GetRegs, SetRegs, GetMSRs, SetMSRs,
	GetLAPIC, SetLAPIC, SetCPUID2, GetMPState, SetMPState, SetupMCE, GetVCPUEvents, SetVCPUEvents, GetDebugRegs,
	SetDebugRegs, SetTSCKHz, GetTSCKHz, GetXSAVE, SetXSAVE, GetXCRs, SetXCRs, KVMClockCtrl, GetSRegs2, SetSRegs2,
	GetXSAVE2, SetDeviceAttr, GetDeviceAttr,
}

var capabilities = []Capability{
	CapUserMemory, CapSetTSSAddr, CapExtCPUID, CapNrVCPUs, CapMPState, CapMCE, CapAdjustClock, CapVCPUEvents,
	CapDebugRegs, CapXSAVE, CapXCRs, CapTSCControl, CapGetTSCKHz, CapMaxVCPUs, CapTSCDeadlineTimer, CapKVMClockCtrl,
	CapSignalMSI, CapEnableCapVM, CapSplitIRQChip, CapVCPUAttributes, CapImmediateExit, CapSRegs2, CapXSAVE2,
	CapPMUCapability,
}

var constants = map[string]uintptr{
	"KVM_API_VERSION": APIVersion, "sizeof(struct kvm_xsave)": XSAVESize,
	"KVM_CPUID_FLAG_SIGNIFCANT_INDEX": CPUIDSignificantIndex, "KVM_SREGS2_FLAGS_PDPTRS_VALID": SRegs2PDPTRsValid,
	"KVM_CLOCK_REALTIME": ClockRealtime, "KVM_CLOCK_HOST_TSC": ClockHostTSC, "KVM_PMU_CAP_DISABLE": PMUCapDisable,
	"KVM_VCPU_TSC_CTRL": VCPUTSCCtrl, "KVM_VCPU_TSC_OFFSET": VCPUTSCOffset,
	"KVM_VCPUEVENT_VALID_NMI_PENDING": EventsValidNMIPending, "KVM_VCPUEVENT_VALID_SHADOW": EventsValidShadow,
	"KVM_VCPUEVENT_VALID_SMM": EventsValidSMM, "KVM_X86_SHADOW_INT_MOV_SS": ShadowMovSS, "KVM_X86_SHADOW_INT_STI": ShadowSTI,
	"KVM_MP_STATE_RUNNABLE": MPRunnable, "KVM_MP_STATE_UNINITIALIZED": MPUninitialized,
	"KVM_MP_STATE_INIT_RECEIVED": MPInitReceived, "KVM_MP_STATE_HALTED": MPHalted,
	"KVM_EXIT_IO": ExitIO, "KVM_EXIT_MMIO": ExitMMIO, "KVM_EXIT_SHUTDOWN": ExitShutdown,
	"KVM_EXIT_FAIL_ENTRY": ExitFailEntry, "KVM_EXIT_INTERNAL_ERROR": ExitInternalError,
	"KVM_EXIT_SYSTEM_EVENT": ExitSystemEvent, "KVM_EXIT_IO_OUT": ExitIOOut,
	"KVM_INTERNAL_ERROR_EMULATION": InternalErrorEmulation, "__NR_arch_prctl": SysArchPrctl, "ARCH_REQ_XCOMP_GUEST_PERM": ArchRequestGuestPermission,

	"offsetof(struct kvm_run, io)":                                       exitOffset,
	"offsetof(struct kvm_run, mmio)":                                     exitOffset,
	"offsetof(struct kvm_run, internal.suberror)":                        exitOffset,
	"offsetof(struct kvm_run, fail_entry.hardware_entry_failure_reason)": exitOffset,
}

var exitOffset = func() uintptr {
	field, _ := reflect.TypeFor[RunPage]().FieldByName("Exit")
	return field.Offset
}()

// A layout gives the C name of each named Go field, in order. An open-ended one ends in a flexible array,
// or is only the start of the C structure, so its size is not compared.
var layouts = []struct {
	value     any
	c, fields string
	openEnded bool
}{
	{value: MemoryRegion{}, c: "struct kvm_userspace_memory_region", fields: "slot flags guest_phys_addr memory_size userspace_addr"},
	{value: ClockData{}, c: "struct kvm_clock_data", fields: "clock flags realtime host_tsc"},
	{value: CapArgs{}, c: "struct kvm_enable_cap", fields: "cap flags args"},
	{value: MSI{}, c: "struct kvm_msi", fields: "address_lo address_hi data flags"},
	{value: Regs{}, c: "struct kvm_regs", fields: "rax rbx rcx rdx rsi rdi rsp rbp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags"},
	{value: Segment{}, c: "struct kvm_segment", fields: "base limit selector type present dpl db s l g avl unusable"},
	{value: DTable{}, c: "struct kvm_dtable", fields: "base limit"},
	{value: SRegs2{}, c: "struct kvm_sregs2", fields: "cs ds es fs gs ss tr ldt gdt idt cr0 cr2 cr3 cr4 cr8 efer apic_base flags pdptrs"},
	{value: LAPIC{}, c: "struct kvm_lapic_state", fields: "regs"},
	{value: MPState{}, c: "struct kvm_mp_state", fields: "mp_state"},
	{value: Events{}, c: "struct kvm_vcpu_events", fields: "exception interrupt nmi flags smi"},
	{value: Events{}.Exception, c: "MEMBER(kvm_vcpu_events, exception)", fields: "injected nr has_error_code pending error_code"},
	{value: Events{}.Interrupt, c: "MEMBER(kvm_vcpu_events, interrupt)", fields: "injected nr soft shadow"},
	{value: Events{}.NMI, c: "MEMBER(kvm_vcpu_events, nmi)", fields: "injected pending masked"},
	{value: SMI{}, c: "MEMBER(kvm_vcpu_events, smi)", fields: "smm pending smm_inside_nmi latched_init"},
	{value: DebugRegs{}, c: "struct kvm_debugregs", fields: "db dr6 dr7 flags"},
	{value: XCR{}, c: "struct kvm_xcr", fields: "xcr value"},
	{value: XCRs{}, c: "struct kvm_xcrs", fields: "nr_xcrs flags xcrs"},
	{value: DeviceAttr{}, c: "struct kvm_device_attr", fields: "flags group attr addr"},
	{value: MSREntry{}, c: "struct kvm_msr_entry", fields: "index data"},
	{value: MSRs{}, c: "struct kvm_msrs", fields: "nmsrs entries", openEnded: true},
	{value: MSRList{}, c: "struct kvm_msr_list", fields: "nmsrs indices", openEnded: true},
	{value: CPUIDEntry{}, c: "struct kvm_cpuid_entry2", fields: "function index flags eax ebx ecx edx"},
	{value: CPUID{}, c: "struct kvm_cpuid2", fields: "nent entries", openEnded: true},
	{value: RunPage{}, c: "struct kvm_run", fields: "request_interrupt_window immediate_exit exit_reason padding", openEnded: true},
	{value: IOExit{}, c: "MEMBER(kvm_run, io)", fields: "direction size port count data_offset"},
	{value: MMIOExit{}, c: "MEMBER(kvm_run, mmio)", fields: "phys_addr data len is_write"},
}

// compile returns the C compiler's complaints about the claims that are false.
func compile(t *testing.T, claims map[string]uintptr) (string, error) {
	t.Helper()
	_, err := exec.LookPath("gcc")
	require.NoError(t, err, "this test needs gcc, and the headers of Linux 5.18 or later (linux-libc-dev)")
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include <linux/kvm.h>\n#include <asm/prctl.h>\n#include <asm/unistd.h>\n" +
		"#define MEMBER(s, m) __typeof__(((struct s *)0)->m)\n")
	for expression, value := range claims {
		fmt.Fprintf(&source, "_Static_assert((%s) == %#xul, \"Go has %#[2]x for %[1]s\");\n", expression, value)
	}
	gcc := exec.CommandContext(t.Context(), "gcc", "-fsyntax-only", "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source.String())
	output, err := gcc.CombinedOutput()
	return string(output), err
}

func TestNumbersMatchTheHeaders(t *testing.T) {
	claims := map[string]uintptr{}
	for _, r := range requests {
		claims[r.Name] = r.Number
	}
	for _, c := range capabilities {
		claims[c.Name] = c.Number
	}
	for _, set := range []map[string]uintptr{claims, constants} {
		output, err := compile(t, set)
		require.NoError(t, err, output)
	}
}

func TestPreFaultMatchesTheHeaders(t *testing.T) {
	output, err := compile(t, map[string]uintptr{PreFaultMemory.Name: PreFaultMemory.Number})
	if strings.Contains(output, "undeclared") {
		t.Skip("this test needs the headers of Linux 6.11")
	}
	require.NoError(t, err, output)
}

func TestLayoutsMatchTheHeaders(t *testing.T) {
	claims := map[string]uintptr{}
	for _, layout := range layouts {
		goType, names := reflect.TypeOf(layout.value), strings.Fields(layout.fields)
		if !layout.openEnded {
			claims["sizeof("+layout.c+")"] = goType.Size()
		}
		for field := range goType.Fields() {
			if field.Name == "_" {
				continue
			}
			require.NotEmpty(t, names, "%v.%s has no C name", goType, field.Name)
			name := names[0]
			names = names[1:]
			if name != "padding" {
				require.Equal(t, strings.ReplaceAll(name, "_", ""), strings.ToLower(field.Name), "in %v", goType)
			}
			claims[fmt.Sprintf("offsetof(%s, %s)", layout.c, name)] = field.Offset
			if layout.openEnded && len(names) == 0 {
				continue
			}
			claims[fmt.Sprintf("sizeof(((%s *)0)->%s)", layout.c, name)] = field.Type.Size()
		}
		require.Empty(t, names, "%v lacks these fields", goType)
	}
	output, err := compile(t, claims)
	require.NoError(t, err, output)
}

func TestTheCompilerRejectsAWrongNumber(t *testing.T) {
	output, err := compile(t, map[string]uintptr{Run.Name: Run.Number + 1})
	require.Error(t, err)
	require.Contains(t, output, "Go has 0xae81 for KVM_RUN")
}

func TestEveryRequestAndCapabilityIsCompared(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "abi.go", nil, 0)
	require.NoError(t, err)
	declared, compared := []string{}, []string{PreFaultMemory.Name}
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok && strings.HasPrefix(literal.Value, `"KVM_`) {
			declared = append(declared, strings.Trim(literal.Value, `"`))
		}
	}
	for _, r := range requests {
		compared = append(compared, r.Name)
	}
	for _, c := range capabilities {
		compared = append(compared, c.Name)
	}
	require.ElementsMatch(t, declared, compared)
}
