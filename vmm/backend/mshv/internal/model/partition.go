package model

import (
	"time"

	"golang.org/x/sys/unix"
)

// Hypervisor statuses.
const (
	success         = 0x00
	unknownCall     = 0x02
	badParameter    = 0x05
	accessDenied    = 0x06
	wrongState      = 0x07
	operationDenied = 0x08
	unknownProperty = 0x09
	needsMemory     = 0x0b
	noSuchVP        = 0x0e
	badValue        = 0x50
	operationFailed = 0x71
)

const (
	tscHertz  = 2_500_000_000
	apicHertz = 200_000_000
)

type partition struct {
	driver      *Driver
	hasAPIC     bool
	features    uint64
	initialized bool
	regions     []region
	vps         map[int]*vp
	// shared holds the registers that belong to the whole partition.
	shared map[uint32]uint64

	// The partition's own time is stopped plus, unless it is frozen, the time since thawed.
	created, thawed time.Time
	stopped         time.Duration
	frozen          bool
	referenceOffset uint64
}

type region struct {
	guest, host uint64
	bytes       []byte
}

func (d *Driver) createPartition(_ file, arg []byte) (int, error) {
	flags := le.Uint64(arg)
	if flags&^7 != 0 || le.Uint64(arg[8:]) != 0 {
		return 0, d.violate("CREATE_PARTITION with flags or isolation that the first ABI lacks")
	}
	now := time.Now()
	p := &partition{driver: d, hasAPIC: flags&1 != 0, vps: map[int]*vp{}, shared: map[uint32]uint64{}, created: now, thawed: now}
	return d.install(file{partition: p}), nil
}

func (d *Driver) initialize(f file, _ []byte) (int, error) {
	f.partition.initialized = true
	return 0, nil
}

func (d *Driver) createVP(f file, arg []byte) (int, error) {
	p, index := f.partition, int(le.Uint32(arg))
	switch {
	case !p.initialized || index >= 256:
		return 0, d.violate("CREATE_VP %d before INITIALIZE_PARTITION, or beyond the limit", index)
	case p.vps[index] != nil:
		return 0, unix.EEXIST
	}
	p.vps[index] = newVP(p, index)
	return d.install(file{p, p.vps[index]}), nil
}

func (d *Driver) setMemory(f file, arg []byte) (int, error) {
	p, size := f.partition, le.Uint64(arg)
	r := region{guest: le.Uint64(arg[8:]) * page, host: le.Uint64(arg[16:])}
	if !p.initialized || size == 0 || (size|r.host)%page != 0 || arg[24] != 3 || !zero(arg[25:]) {
		return 0, d.violate("SET_GUEST_MEMORY too early, unaligned, or with flags other than RAM's")
	}
	for _, other := range p.regions {
		overlap := func(a, b uint64) bool { return a < b+uint64(len(other.bytes)) && b < a+size }
		if overlap(r.guest, other.guest) || overlap(r.host, other.host) {
			return 0, unix.EEXIST
		}
	}
	if r.bytes = userMemory(r.host, int(size)); r.bytes == nil || d.defects[CannotPin] {
		return 0, unix.EFAULT
	}
	p.regions = append(p.regions, r)
	return 0, nil
}

// ram returns the memory from a guest address to the end of its region, or nil.
func (p *partition) ram(address uint64) []byte {
	if placed := p.shared[nameTSCPage]; placed&1 != 0 && address/page == placed/page {
		return p.tscPage()[address%page:]
	}
	for _, r := range p.regions {
		if address >= r.guest && address-r.guest < uint64(len(r.bytes)) {
			return r.bytes[address-r.guest:]
		}
	}
	return nil
}

// tscPage is an overlay, which the VMM's mapping never shows.
func (p *partition) tscPage() []byte {
	const scale = (1 << 64) / (tscHertz / 10_000_000)
	offset := p.reference() - p.vps[0].tsc()/(tscHertz/10_000_000)
	if p.driver.defects[StaleTSCPage] {
		offset -= p.referenceOffset
	}
	overlay := make([]byte, page)
	le.PutUint32(overlay, 1)
	le.PutUint64(overlay[8:], scale)
	le.PutUint64(overlay[16:], offset)
	return overlay
}

func (p *partition) elapsed() time.Duration {
	switch {
	case p.driver.defects[FreezeDoesNothing]:
		return time.Since(p.created)
	case p.frozen:
		return p.stopped
	}
	return p.stopped + time.Since(p.thawed)
}

func (p *partition) reference() uint64 { return uint64(p.elapsed()/100) + p.referenceOffset }

func (p *partition) getProperty(code uint32) (uint64, uint16) {
	defects := p.driver.defects
	switch {
	case !p.initialized:
		return 0, wrongState
	case code == 0x30004 && !defects[NoAPICRateProperty]:
		return apicHertz, success
	case code == 0x30005:
		return p.reference(), success
	case code == 0x60008:
		return uint64(len(p.driver.newXSAVE())), success
	case code == 0x60009 && defects[MisreportsTSCRate]:
		return tscHertz * 0.9, success
	case code == 0x60009 && !defects[NoTSCRate]:
		return tscHertz, success
	}
	return 0, unknownProperty
}

func (p *partition) setProperty(code uint32, value uint64) uint16 {
	d := p.driver
	if early := code == 0x10001; early == p.initialized {
		_ = d.violate("property %#x is set on the wrong side of INITIALIZE_PARTITION", code)
		return wrongState
	}
	switch code {
	case 0x10001:
		if d.defects[RefusesFeatures] {
			return badParameter
		}
		p.features = value
	case 0x50003:
		if len(p.vps) > 0 || value == 0 || value&(value-1) != 0 {
			return badParameter
		}
	case 0x50017:
	case 0x30003:
		if value == 0 {
			p.auditClocks()
		}
		p.stopped, p.thawed = p.elapsed(), time.Now()
		p.frozen = value != 0
	case 0x30005:
		if !p.frozen {
			_ = d.violate("the reference time is written while time runs")
			return wrongState
		}
		if !d.defects[IgnoresReferenceTime] {
			p.referenceOffset += value - p.reference()
		}
	default:
		return unknownProperty
	}
	return success
}

// auditClocks holds the caller to the order of a restore: if it has written any TSC since the last thaw,
// it has written one value to every VP and then read each back.
func (p *partition) auditClocks() {
	var written *vp
	for _, v := range p.vps {
		if v.tscWritten {
			written = v
		}
	}
	if written == nil {
		return
	}
	for _, v := range p.vps {
		switch {
		case !v.tscWritten:
			_ = p.driver.violate("time is thawed with no TSC written to VP %d", v.index)
		case !v.tscReadBack:
			_ = p.driver.violate("time is thawed before the TSC of VP %d is read back", v.index)
		case v.tscOffset != written.tscOffset:
			_ = p.driver.violate("time is thawed with TSCs that differ")
		}
	}
	for _, v := range p.vps {
		v.tscWritten = false
	}
}
