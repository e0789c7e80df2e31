package mshv

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/cache"
)

func findHeader(t *testing.T) string {
	dir, err := cache.Dir()
	require.NoError(t, err)
	for _, path := range []string{"/usr/include/linux/mshv.h", filepath.Join(dir, "include/linux/mshv.h")} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	require.FailNow(t, "linux/mshv.h is missing", "run: CLONECHECK_CACHE=%s vmm/backend/mshv/fetch-header", dir)
	return ""
}

// TestABIMatchesTheKernelsHeader has the C compiler assert each number that the backend takes from
// linux/mshv.h. The hypervisor's own structures are in no header that Linux exports.
func TestABIMatchesTheKernelsHeader(t *testing.T) {
	var source strings.Builder
	fmt.Fprintf(&source, "#include <stddef.h>\n#include <linux/ioctl.h>\n#include %q\n", findHeader(t))
	same := func(expression string, value any) {
		fmt.Fprintf(&source, "_Static_assert((%s) == %dul, \"Go has %[2]d for %[1]s\");\n", expression, value)
	}
	for number, name := range requestNames {
		same(name, number)
	}
	for expression, value := range map[string]int{
		"1 << MSHV_PT_BIT_LAPIC": partitionLAPIC, "1 << MSHV_PT_BIT_X2APIC": partitionX2APIC,
		"1 << MSHV_PT_BIT_GPA_SUPER_PAGES": partitionLargePages, "MSHV_PT_ISOLATION_NONE": 0,
		"1 << MSHV_SET_MEM_BIT_WRITABLE": memoryWritable, "1 << MSHV_SET_MEM_BIT_EXECUTABLE": memoryExecutable,
		"MSHV_VP_STATE_LAPIC": int(blobAPIC), "MSHV_VP_STATE_XSAVE": int(blobXSAVE), "MSHV_VP_STATE_SIMP": int(blobMessagePage),
		"MSHV_VP_STATE_SIEFP": int(blobEventPage), "MSHV_VP_STATE_SYNTHETIC_TIMERS": int(blobTimers),
		"MSHV_HV_PAGE_SIZE": pageSize, "sizeof(struct mshv_run_vp)": len(message{}),
	} {
		same(expression, value)
	}
	for _, s := range []struct {
		mirror any
		name   string
		// fields pairs each of Go's, in order, with C's.
		fields string
	}{
		{createPartitionArgs{}, "mshv_create_partition", "Flags=pt_flags Isolation=pt_isolation"},
		{createVPArgs{}, "mshv_create_vp", "Index=vp_index"},
		{memoryRegionArgs{}, "mshv_user_mem_region", "Size=size GuestPage=guest_pfn HostAddress=userspace_addr Flags=flags _=rsvd"},
		{hypercallArgs{}, "mshv_root_hvcall", "Code=code Reps=reps InputSize=in_sz OutputSize=out_sz Status=status _=rsvd Input=in_ptr Output=out_ptr"},
		{vpStateArgs{}, "mshv_get_set_vp_state", "Type=type _=rsvd Size=buf_sz Buffer=buf_ptr"},
	} {
		same("sizeof(struct "+s.name+")", binary.Size(s.mirror))
		mirror, offset := reflect.TypeOf(s.mirror), 0
		require.Len(t, strings.Fields(s.fields), mirror.NumField())
		for i, pair := range strings.Fields(s.fields) {
			goName, cName, _ := strings.Cut(pair, "=")
			require.Equal(t, goName, mirror.Field(i).Name)
			size := int(mirror.Field(i).Type.Size())
			same(fmt.Sprintf("offsetof(struct %s, %s)", s.name, cName), offset)
			same(fmt.Sprintf("sizeof(((struct %s *)0)->%s)", s.name, cName), size)
			offset += size
		}
	}

	compile := exec.CommandContext(t.Context(), "gcc", "-fsyntax-only", "-x", "c", "-")
	compile.Stdin = strings.NewReader(source.String())
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "this test needs gcc and linux-libc-dev\n%s", output)
}
