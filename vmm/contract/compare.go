package contract

import (
	"fmt"
	"slices"
	"strings"
)

// MismatchKind names the part of a contract that a host cannot honour.
type MismatchKind string

// The kinds of mismatch, in the order in which Compare reports them.
const (
	MismatchVendor        MismatchKind = "vendor"
	MismatchFeatures      MismatchKind = "features"
	MismatchXSAVELayout   MismatchKind = "xsave-layout"
	MismatchAddressWidths MismatchKind = "address-widths"
	MismatchMSRs          MismatchKind = "msrs"
	MismatchTSCRate       MismatchKind = "tsc-rate"
)

// Mismatch is one reason why a host cannot run a guest.
type Mismatch struct {
	Kind   MismatchKind `json:"kind"`
	Detail string       `json:"detail"`
}

// String gives the kind and the detail.
func (m Mismatch) String() string { return string(m.Kind) + ": " + m.Detail }

// Compare returns every way in which host falls short of saved. The host may have more.
func Compare(saved CPU, host Host) []Mismatch {
	var all []Mismatch
	add := func(kind MismatchKind, details []string) {
		for _, detail := range details {
			all = append(all, Mismatch{kind, detail})
		}
	}
	add(MismatchVendor, compareVendor(saved, host.CPU))
	add(MismatchFeatures, compareFeatures(saved, host.CPU))
	add(MismatchXSAVELayout, compareXSAVE(saved, host.CPU))
	add(MismatchAddressWidths, compareWidths(saved, host.CPU))
	add(MismatchMSRs, compareMSRs(saved, host.CPU))
	add(MismatchTSCRate, compareRates(saved, host))
	return all
}

func compareVendor(saved, host CPU) []string {
	if saved.Vendor() == host.Vendor() {
		return nil
	}
	return []string{fmt.Sprintf("the guest has %q and this host is %q", saved.Vendor(), host.Vendor())}
}

func compareFeatures(saved, host CPU) []string {
	var missing []string
	for i := range featureWords {
		word := &featureWords[i]
		for _, name := range word.named(word.value(saved) &^ word.value(host)) {
			missing = append(missing, name)
		}
	}
	// These leaves hold numbers, not bits.
	if version := saved.leaf(leafAVX10, 0).EBX & 0xff; version > host.leaf(leafAVX10, 0).EBX&0xff {
		missing = append(missing, fmt.Sprintf("avx10 version %d", version))
	}
	want, have := saved.leaf(leafTileMultiply, 0).EBX, host.leaf(leafTileMultiply, 0).EBX
	if rows, bytes := want&0xff, want>>8&0xffff; rows > have&0xff || bytes > have>>8&0xffff {
		missing = append(missing, fmt.Sprintf("AMX multiplication of %d rows by %d bytes", rows, bytes))
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return []string{"this host lacks " + strings.Join(slices.Compact(missing), ", ")}
}

func compareXSAVE(saved, host CPU) []string {
	var details []string
	if missing := saved.XSAVEComponents() &^ host.XSAVEComponents() & legacyComponents; missing != 0 {
		details = append(details, "this host has no XSAVE area for x87 and SSE")
	}
	// ECX says whether a component is the supervisor's, and whether the compacted form aligns it.
	const placement = 0b11
	for component := range extendedComponents(saved.XSAVEComponents()) {
		name := fmt.Sprintf("component %d", component)
		if owners := componentOwners[component]; owners != nil {
			name += " (" + owners[0] + ")"
		}
		want, have := saved.leaf(leafXSAVE, component), host.leaf(leafXSAVE, component)
		switch {
		case host.XSAVEComponents()>>component&1 == 0:
			details = append(details, "this host lacks "+name)
		case want.EAX != have.EAX || want.EBX != have.EBX:
			details = append(details, fmt.Sprintf("%s has %d bytes at offset %d in the guest and %d at %d on this host",
				name, want.EAX, want.EBX, have.EAX, have.EBX))
		case want.ECX&placement != have.ECX&placement:
			details = append(details, name+" lies elsewhere in this host's compacted form")
		}
	}
	for _, palette := range saved.Leaves {
		if palette.Function == leafTiles && palette.Index > 0 && palette != host.leaf(leafTiles, palette.Index) {
			details = append(details, fmt.Sprintf("this host lacks the guest's AMX palette %d", palette.Index))
		}
	}
	return details
}

func compareWidths(saved, host CPU) []string {
	var details []string
	physical, linear := saved.widths()
	hostPhysical, hostLinear := host.widths()
	if physical > hostPhysical {
		details = append(details, fmt.Sprintf("the guest has %d physical address bits and this host %d", physical, hostPhysical))
	}
	if linear > hostLinear {
		details = append(details, fmt.Sprintf("the guest has %d linear address bits and this host %d", linear, hostLinear))
	}
	return details
}

func compareMSRs(saved, host CPU) []string {
	var missing []string
	for _, index := range saved.MSRs {
		if !slices.Contains(host.MSRs, index) {
			missing = append(missing, fmt.Sprintf("%#x", index))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return []string{"this host cannot restore " + strings.Join(missing, ", ")}
}

// rateTolerance is one part in 4000, or 250 ppm. It is KVM's default, and half of what NTP can correct.
const rateTolerance = 4000

func sameRate(saved, host uint64) bool {
	return max(saved, host)-min(saved, host) <= host/rateTolerance
}

func compareRates(saved CPU, host Host) []string {
	var details []string
	if !host.ScalesTSC && !sameRate(saved.TSCKilohertz, host.CPU.TSCKilohertz) {
		details = append(details, fmt.Sprintf("the guest's TSC runs at %d kHz and this host's at %d kHz, which it cannot scale",
			saved.TSCKilohertz, host.CPU.TSCKilohertz))
	}
	if !sameRate(saved.APICKilohertz, host.CPU.APICKilohertz) {
		details = append(details, fmt.Sprintf("the guest's APIC timer runs at %d kHz and this host's at %d kHz",
			saved.APICKilohertz, host.CPU.APICKilohertz))
	}
	return details
}
