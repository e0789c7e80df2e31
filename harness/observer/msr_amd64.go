package observer

import "slices"

// msrEntry is struct kvm_msr_entry. An array of them follows a count, in struct kvm_msrs.
type msrEntry struct {
	Index, _ uint32
	Data     uint64
}

const (
	arrayHeader = 8
	// mostEntries is above KVM's own limits for MSRs and CPUID leaves.
	mostEntries = 4096

	msrTSC = 0x10 // IA32_TIME_STAMP_COUNTER
)

// readArray reads the entries that follow a count at the call's argument.
func readArray[Entry any](p *pending, header uint64) []Entry {
	var count uint32
	if !p.ok(p.read(p.argument, &count)) || count > mostEntries {
		return nil
	}
	entries := make([]Entry, count)
	if !p.ok(p.read(p.argument+header, entries)) {
		return nil
	}
	return entries
}

func (p *pending) msrs() []msrEntry { return readArray[msrEntry](p, arrayHeader) }

// unlistMSR edits the struct kvm_msr_list that KVM_GET_MSR_INDEX_LIST has filled.
func (h Host) unlistMSR(p *pending) {
	const header = 4
	indices := slices.DeleteFunc(readArray[uint32](p, header), func(index uint32) bool { return index == h.WithoutMSR })
	p.ok(p.write(p.argument, slices.Insert(indices, 0, uint32(len(indices)))))
}

// watchClocks notes the MSRs that are written, and skews a TSC by either of KVM's two ways to set one: KVM_SET_MSRS,
// and KVM_VCPU_TSC_OFFSET. See https://docs.kernel.org/virt/kvm/devices/vcpu.html.
func (w *watch) watchClocks(p *pending) {
	skewed := w.SkewVP != nil && *w.SkewVP == p.VP
	switch {
	case p.Subject == "msr" && p.Effect == Loads:
		for i, entry := range p.msrs() {
			if !slices.Contains(w.MSRs, entry.Index) {
				w.MSRs = append(w.MSRs, entry.Index)
			}
			// A write of zero resets the VP, and takes its TSC from the others.
			if entry.Index != msrTSC || entry.Data == 0 {
				continue
			}
			w.tscLoaded = append(w.tscLoaded, p.VP)
			const entrySize, dataOffset = 16, 8
			if skewed {
				w.skew(p, p.argument+arrayHeader+uint64(i)*entrySize+dataOffset)
			} else if w.Skewed && entry.Data >= w.wrongTSC {
				w.ReadBack = true
			}
		}
	case p.Subject == "tsc" && skewed:
		// This is struct kvm_device_attr. KVM_VCPU_TSC_CTRL and KVM_VCPU_TSC_OFFSET are both 0.
		var attr struct {
			_, Group           uint32
			Attribute, Address uint64
		}
		if p.ok(p.read(p.argument, &attr)) && attr.Group == 0 && attr.Attribute == 0 {
			w.skew(p, attr.Address)
		}
	}
}

// skew gives KVM another value than the VMM has at address. The VMM finds its own there afterwards.
func (w *watch) skew(p *pending, address uint64) {
	if p.Effect == Saves {
		w.ReadBack = w.Skewed
		return
	}
	var value uint64
	if p.ok(p.read(address, &value)) {
		p.replace(address, value, value+SkewTicks)
		// A VMM may write a TSC when it makes the VP, and again when it loads it. Only the last write counts.
		w.Skewed, w.ReadBack, w.wrongTSC = true, false, value+SkewTicks
	}
}
