package mshv

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

type partition struct {
	*channel
	config backend.Config
	// xsaveSize is the size of a VP's XSAVE blob.
	xsaveSize int
	// native is the hypervisor's own CPUID.
	native  []contract.Leaf
	regions []region
	vps     []*vp
	clock   clockState
}

type region struct {
	guestAddress uint64
	memory       []byte
}

// maxXSAVESize is several times what any processor has.
const maxXSAVESize = 1 << 16

// newPartition returns a partition whose time is frozen, so that no timer runs down while state is loaded.
func newPartition(device descriptor, config backend.Config) (*partition, error) {
	flags := createPartitionArgs{Flags: partitionLAPIC | partitionX2APIC | partitionLargePages}
	c, err := openChannel(device, createPartition, &flags, 0)
	if err != nil {
		return nil, err
	}
	p := &partition{channel: c, config: config}
	if err := p.initialize(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *partition) initialize() error {
	if err := p.setProperty(propertySyntheticFeatures, syntheticFeatures); err != nil {
		return err
	}
	if _, err := p.ioctl(initializePartition, nil); err != nil {
		return err
	}
	// Linux reads model-specific registers that it infers from the CPU model alone.
	const readZeroIgnoreWrite = 1
	if err := p.setProperty(propertyUnimplementedMSRs, readZeroIgnoreWrite); err != nil {
		return err
	}
	if err := p.setProperty(propertyProcessorsPerSocket, 1<<bits.Len(uint(p.config.VPs-1))); err != nil {
		return err
	}
	size, err := p.property(propertyXSAVESize)
	if err != nil {
		return err
	}
	if size < xsaveMinimum || size > maxXSAVESize {
		return fmt.Errorf("the hypervisor reports an XSAVE area of %d bytes", size)
	}
	p.xsaveSize = int(size)
	return p.FreezeTime()
}

func (p *partition) MapMemory(guestAddress uint64, memory []byte) error {
	// The driver takes a page number, so it could not notice an unaligned guest address.
	if len(memory) == 0 || (guestAddress|uint64(len(memory))|addressOf(memory))%pageSize != 0 {
		return fmt.Errorf("%d bytes at guest address %#x are not whole pages", len(memory), guestAddress)
	}
	_, err := p.ioctl(setGuestMemory, &memoryRegionArgs{
		Size: uint64(len(memory)), GuestPage: guestAddress / pageSize, HostAddress: addressOf(memory),
		Flags: memoryWritable | memoryExecutable,
	})
	if err != nil {
		return err
	}
	p.regions = append(p.regions, region{guestAddress, memory})
	return nil
}

// ram returns guest memory from address to the end of its page, or nil.
func (p *partition) ram(address uint64) []byte {
	for _, r := range p.regions {
		if offset := address - r.guestAddress; offset < uint64(len(r.memory)) {
			return r.memory[offset : offset|(pageSize-1)+1]
		}
	}
	return nil
}

func (p *partition) NewVP(index int) (backend.VP, error) {
	v, err := p.addVP(index)
	if err != nil {
		return nil, err
	}
	if err := v.overrideCPUID(); err != nil {
		return nil, err
	}
	return v, nil
}

// addVP creates a VP with the hypervisor's own CPUID. Even if it fails, Close frees the VP.
func (p *partition) addVP(index int) (*vp, error) {
	if index < 0 || index >= p.config.VPs {
		return nil, fmt.Errorf("VP %d is outside a partition of %d", index, p.config.VPs)
	}
	c, err := openChannel(p.descriptor, createVP, &createVPArgs{Index: uint32(index)}, p.xsaveSize)
	if err != nil {
		return nil, err
	}
	v := &vp{channel: c, partition: p, index: uint32(index)}
	p.vps = append(p.vps, v)
	return v, v.reset()
}

// MSI delivery modes, which are the hypervisor's interrupt types too.
const (
	deliverFixed  = 0
	deliverLowest = 1
	deliverNMI    = 4
	deliverINIT   = 5
)

// undelivered is how the hypervisor may say that no local APIC took an interrupt. The guest chooses the
// vector and the destination, so that must not stop the VM.
var undelivered = []status{statusBadParameter, statusOperationDenied, statusBadVPIndex, statusNotAcknowledged, statusBadVPState}

// SendMSI uses the partition's descriptor, because a running VP holds the lock of its own.
func (p *partition) SendMSI(message backend.MSI) error {
	const window, logicalMode, controlLogical = 0xfee, 1 << 2, 1 << 1
	if message.Address>>20 != window {
		return nil
	}
	mode, vector := message.Data>>8&7, message.Data&0xff
	switch mode {
	case deliverFixed, deliverLowest:
	case deliverNMI, deliverINIT:
		vector = 0
	default:
		return nil // The machine has neither SMM nor a PIC.
	}
	var control uint32
	if message.Address&logicalMode != 0 {
		control = controlLogical
	}
	_, err := p.call(callAssertInterrupt, 0, nil, mode, control, message.Address>>12&0xff, vector, uint32(0))
	if refused, ok := errors.AsType[*refusal](err); ok && slices.Contains(undelivered, refused.status) {
		return nil
	}
	return err
}

// Close unpins guest memory too: the driver destroys a partition with its last descriptor.
func (p *partition) Close() error {
	var errs []error
	for _, v := range p.vps {
		errs = append(errs, v.close())
	}
	p.regions = nil
	return errors.Join(append(errs, p.close())...)
}
