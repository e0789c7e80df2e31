package probe

import (
	"fmt"

	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// HardwareIDName is what the architecture calls a HardwareID.
const HardwareIDName = "APIC ID"

// HardwareID is a VP's initial APIC ID, from CPUID.01H:EBX[31:24], and its x2APIC ID, from CPUID.0BH:EDX. The
// latter is -1 without that leaf.
type HardwareID struct{ APICID, X2APICID int }

// Number returns the ID, and whether the two leaves agree on it.
func (id HardwareID) Number() (number int, consistent bool) {
	return id.APICID, id.X2APICID < 0 || id.X2APICID&0xff == id.APICID
}

func readHardwareID() HardwareID {
	_, ebx, _, _ := x86.CPUID(1, 0)
	id := HardwareID{APICID: int(ebx >> 24), X2APICID: -1}
	if highest, _, _, _ := x86.CPUID(0, 0); highest >= 0xb {
		if _, count, _, x2APICID := x86.CPUID(0xb, 0); count != 0 {
			id.X2APICID = int(x2APICID)
		}
	}
	return id
}

// Leaves maps "LEAF.SUBLEAF", in hex, to EAX, EBX, ECX and EDX. Results of all zeros are left out.
type Leaves map[string][4]uint32

// ReadCPUID executes CPUID on a VP for every basic, hypervisor and extended leaf. See CPUID in volume 2 of the SDM, and
// https://docs.kernel.org/virt/kvm/x86/cpuid.html.
var ReadCPUID = define("read-cpuid", func(_ *server, vp int) (Leaves, error) {
	// How many subleaves to read. All others have one.
	subleaves := map[uint32]uint32{
		4: 8, 7: 4, 0xb: 4, 0xd: 32, 0xf: 4, 0x10: 4, 0x12: 4, 0x14: 2, 0x17: 4, 0x18: 8, 0x1d: 2, 0x1e: 2,
		0x1f: 8, 0x23: 4, 0x24: 2, 0x8000001d: 8, 0x80000020: 4, 0x80000026: 4,
	}
	leaves := Leaves{}
	return leaves, onVP(vp, func() error {
		for _, base := range []uint32{0, 0x40000000, 0x80000000} {
			highest, _, _, _ := x86.CPUID(base, 0)
			for leaf := base; leaf <= min(max(highest, base), base+0xff); leaf++ {
				for subleaf := range max(subleaves[leaf], 1) {
					if a, b, c, d := x86.CPUID(leaf, subleaf); a|b|c|d != 0 {
						leaves[fmt.Sprintf("%x.%x", leaf, subleaf)] = [4]uint32{a, b, c, d}
					}
				}
			}
		}
		return nil
	})
})
